// Says at the top of the page when work cannot run, and what the reader can do about it.

import { find, writeMessage } from "./dom.js";
import { count, plural, queued } from "./format.js";

export function showEngineOutage(status, keyInfo) {
  const message = describe(status, keyInfo);
  writeMessage(find("#engine-outage"), message);
  find("#engine-outage").hidden = !message;
  document.title = message ? "Outage · Stoker" : "Stoker";
}

function describe({ models, workers, sample, stalled_models: stalledNames }, keyInfo) {
  const down = workers.filter((worker) => worker.bottleneck === "engine_down");
  const cause = down.length ? `${down[0].id}: ${down[0].diagnosis}` : "";
  if (!sample.is_outage) {
    return cause && `${count(down.length)} of ${plural(workers.length, "engine")} down. ${cause}`;
  }
  const stalled = models.filter((model) => stalledNames.includes(model.model));
  const names = stalled.length ? ` for ${stalledNames.join(", ")}` : "";
  const jobs = stalled.reduce((total, model) => total + queued(model), 0);
  const effect = `${jobs ? plural(jobs, "job") : "New jobs"} will wait in the queue.`;
  const loadError = stalled.find((model) => model.load_error)?.load_error;
  return `No worker is ready${names}. ${effect} ${loadError || cause || advice(workers, keyInfo)}`;
}

function advice(workers, keyInfo) {
  if (!keyInfo.is_admin) return "If this lasts, tell the person who runs this server.";
  return workers.some((worker) => worker.drained) ? "A worker is drained, and can be resumed below." : "";
}
