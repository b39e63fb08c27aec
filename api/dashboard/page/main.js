// Asks the API how things stand, once a second, and for a key if it wants one.

import { get, key, pause } from "./api.js";
import { showBatches } from "./batches.js";
import { find, write } from "./dom.js";
import { showFleet } from "./fleet.js";
import { refreshJobs } from "./jobs.js";
import { offerModels } from "./try.js";

const REFRESH = 1000;

// The page is loaded again for another key, so that nothing stays of what the last one saw.
find("#forget-key").onclick = () => {
  key.forget();
  location.reload();
};

find("#key-form").onsubmit = (event) => {
  event.preventDefault();
  key.set(find("#key").value.trim());
  location.reload();
};

while (true) {
  try {
    await refresh();
    showOutage("");
  } catch (error) {
    if (error.status === 401) {
      askForKey(key.get() ? error.message : "");
      break;
    }
    showOutage(`${error.message.replace(" Try again shortly.", "")} This page keeps trying.`);
  }
  await pause(REFRESH);
}

async function refresh() {
  const status = await get("v1/status");
  find("main").hidden = false;
  find("#forget-key").hidden = !key.get();
  showFleet(status);
  showBatches(status);
  offerModels(status);
  if (!document.hidden) await refreshJobs();
}

function showOutage(message) {
  write(find("#outage"), message);
  find("#outage").hidden = !message;
  find("main").classList.toggle("stale", Boolean(message));
  if (message) write(find("#summary"), "");
}

function askForKey(refusal) {
  key.forget();
  showOutage("");
  write(find("#summary"), "");
  write(find("#key-error"), refusal);
  find("#job").close();
  find("main").hidden = find("#forget-key").hidden = true;
  find("#key-form").hidden = false;
  find("#key").focus();
}
