// The workers, the models, and the summary line in the header.

import { runAction } from "./actions.js";
import { post } from "./api.js";
import { find, setProgress, showRows, write, writeBadge, writeMessage } from "./dom.js";
import { count, isServed, joined, percent, plural, queued } from "./format.js";

// Badge texts for the bottlenecks that mean that the engine is full.
const FULL_BADGES = { slots: "full: slots", kv_cache: "full: KV cache", prefill: "full: prefill" };
const BADGES = { ...FULL_BADGES, cpu: "worker's CPU", api: "API", max_running: "--max-running", redis_full: "Redis is full", model_swap: "model swap" };

const sum = (items, valueOf) => items.reduce((total, item) => total + valueOf(item), 0);

export function showFleet({ models, workers, version }, keyInfo) {
  showRows(find("#workers"), "#worker-row", workers, fillWorker);
  const named = models.map((model) => ({ id: model.model, ...model }));
  showRows(find("#models"), "#model-row", named, fillModel);

  const emptyMessage = keyInfo.is_admin
    ? "No worker is running. Start one, or wait for stoker up to load its model."
    : "An admin key sees the workers.";
  write(find("#no-workers"), workers.length ? "" : emptyMessage);
  const running = `${plural(sum(models, (model) => model.running), "job")} running`;
  write(find("#summary"), joined(engines(models, workers), running, `${count(sum(models, queued))} queued`));
  write(find("#version"), version ?? "");
}

function engines(models, workers) {
  if (!models.some(isServed)) return "No worker is ready";
  // A worker's bottleneck is a few seconds old, so it can outlast the work.
  const busy = models.some((model) => model.running) ? workers.filter((worker) => worker.running) : [];
  const full = busy.filter((worker) => worker.bottleneck in FULL_BADGES).length;
  const down = workers.filter((worker) => worker.bottleneck === "engine_down").length;
  return workers.length && joined(plural(workers.length, "engine"), full && `${count(full)} at full capacity`, down && `${count(down)} down`);
}

// The limit can fall below the number that is running, and the worker sends a few more than fit.
function load({ running, limit, ceiling }) {
  if (!ceiling) return `${count(running)} of ${count(Math.max(running, limit))}`;
  const waiting = running > ceiling ? `, ${count(running - ceiling)} waiting in the engine` : "";
  return `${count(Math.min(running, ceiling))} running, full at ${count(ceiling)}${waiting}`;
}

function modelsOf({ models, offered_models: offered, loading_models: loading, load_errors: errors }) {
  const unloaded = offered.filter((model) => !models.includes(model));
  return [
    ...models,
    ...unloaded.map((model) => `${model} (${loading.includes(model) ? "loading" : "on demand"})`),
    ...Object.keys(errors).map((model) => `${model} (failed to load)`),
  ].join(", ");
}

function fillWorker(row, worker) {
  const tokens = sum(Object.values(worker.speed), (each) => each.tokens_per_second);
  const cache = worker.kv_usage !== null && `KV ${percent(worker.kv_usage)}`;
  const hits = worker.cache_hit_rate !== null && `cache hits ${percent(worker.cache_hit_rate)}`;
  const versions = [worker.engine_version && `vLLM ${worker.engine_version}`, worker.version && `Stoker ${worker.version}`];
  write(find(".id", row), worker.id);
  write(find(".models", row), modelsOf(worker));
  write(find(".place", row), joined(worker.host, worker.gpus.length && `GPU ${worker.gpus}`, worker.engine, ...versions));
  setProgress(find("progress", row), worker.running, worker.ceiling ?? worker.limit);
  write(find(".load", row), joined(load(worker), cache, hits, `${count(tokens)} tokens/s`));
  if (worker.drained) writeBadge(find(".badge", row), worker.running ? "draining" : "drained");
  else writeBadge(find(".badge", row), worker.bottleneck, BADGES[worker.bottleneck]);
  writeMessage(find(".diagnosis", row), worker.diagnosis);

  const button = find("button", row);
  write(button, worker.drained ? "Resume" : "Drain");
  button.hidden = worker.state === "draining" && !worker.drained; // It is about to exit.
  button.onclick = () =>
    runAction(button, find("#worker-notice"), async () => {
      await post(`v1/workers/${encodeURIComponent(worker.id)}/${worker.drained ? "resume" : "drain"}`);
      return worker.drained ? `${worker.id} takes jobs again.` : `${worker.id} will finish its running jobs and start no new ones.`;
    });
}

function fillModel(row, model) {
  const jobs = [`${count(model.running)} running`, `${count(queued(model))} queued`];
  const offering = model.workers_offering ? `, ${count(model.workers_offering)} on demand` : "";
  const workers = `${plural(model.workers_ready, "worker")} ready${offering}, ${count(model.workers_wanted)} wanted`;
  write(find(".name", row), model.model);
  writeMessage(find(".figures", row), joined(...jobs, workers, model.load_error));
}
