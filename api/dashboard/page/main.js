// The entry point. Polls the API's status, and starts the other sections once it has answered.

import { get } from "./api.js";
import { batchList } from "./batch-list.js";
import { setModelStatuses } from "./batch-progress.js";
import { find, showOptions, write, writeMessage } from "./dom.js";
import { showFleet } from "./fleet.js";
import { jobList } from "./job-list.js";
import { loadKeyInfo } from "./key-form.js";
import { openLinked } from "./links.js";
import { showEngineOutage } from "./outage.js";
import { addSample, refreshPlots } from "./plots.js";
import { isPolling, poll } from "./polling.js";
import { refreshUsage } from "./usage.js";
import "./try.js";
import "./upload.js";

poll(refreshStatus, showApiOutage);

async function refreshStatus() {
  const keyInfo = await loadKeyInfo();
  const status = await get("dashboard/status");
  if (!isPolling()) return; // Another request has found the key revoked meanwhile.
  showEngineOutage(status, keyInfo);
  showFleet(status, keyInfo);
  setModelStatuses(status);
  showModelOptions(status, keyInfo);
  if (!document.hidden) addSample(status.sample);
  if (find("main").hidden) startSections();
}

function startSections() {
  find("main").hidden = false;
  openLinked();
  pollSection("#plots", refreshPlots);
  pollSection("#batch-section", () => batchList.refresh());
  pollSection("#job-section", () => jobList.refresh());
  pollSection("#usage-section", refreshUsage);
}

function pollSection(selector, refresh) {
  const failure = find(`${selector} .refresh-error`);
  poll(() => document.hidden || refresh(), (message) => writeMessage(failure, message));
}

function showModelOptions({ models, default_model: defaultModel }, { allowed_models: allowed }) {
  const usable = models.filter((each) => !allowed.length || allowed.includes(each.model));
  const names = usable.map((each) => each.model);
  const fallback = names.includes(defaultModel) ? defaultModel : usable.find((each) => each.workers_ready)?.model;
  for (const select of [find("#model"), find("#upload-model")]) showOptions(select, names, fallback);
}

function showApiOutage(message) {
  writeMessage(find("#outage"), message);
  find("#outage").hidden = !message;
  find("main").classList.toggle("stale", Boolean(message));
  if (!message) return;
  write(find("#summary"), "");
  find("#engine-outage").hidden = true;
}
