// The batches, with how far each is and how long it has left.

import { post } from "./api.js";
import { find, setProgress, showRows, write, writeBadge } from "./dom.js";
import { count, duration, joined } from "./words.js";

// Speed is that of this many seconds, so that the time left follows a fleet that grows or shrinks.
const RECENT = 60;
const LEAST = 3;

// By row, how many lines its batch had done at each look.
const histories = new WeakMap();

export function showBatches({ batches }) {
  showRows(find("#batches"), "#batch-row", batches, fill);
}

function fill(row, batch) {
  const { total, completed, failed } = batch.request_counts;
  const done = completed + failed;
  const isRunning = batch.status === "in_progress";
  write(find(".id", row), batch.id);
  writeBadge(find(".badge", row), batch.status);
  setProgress(find("progress", row), done, total);
  const lines = `${count(done)} of ${count(total)} lines`;
  const left = isRunning && timeLeft(row, done, total);
  const cause = batch.errors?.data[0]?.message;
  write(find(".figures", row), joined(lines, failed && `${count(failed)} failed`, left, cause));
  find("button", row).hidden = !isRunning && batch.status !== "validating";
  find("button", row).onclick = () => cancel(batch);
}

function timeLeft(row, done, total) {
  const now = Date.now() / 1000;
  const history = [...(histories.get(row) ?? []), { at: now, done }];
  while (history.length > 1 && now - history[1].at > RECENT) history.shift();
  histories.set(row, history);
  const [first] = history;
  if (now - first.at < LEAST || done === first.done) return "";
  return `${duration(Math.ceil(((total - done) * (now - first.at)) / (done - first.done)))} left`;
}

async function cancel(batch) {
  if (!confirm(`Cancel ${batch.id}? The answers so far are kept.`)) return;
  write(find("#batch-error"), "");
  await post(`v1/batches/${batch.id}/cancel`).catch((error) => write(find("#batch-error"), error.message));
}
