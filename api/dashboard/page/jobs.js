// The list of jobs, a page at a time, with cancel and retry.

import { get, post } from "./api.js";
import { find, showRows, write, writeBadge } from "./dom.js";
import { openJob } from "./job.js";
import { duration, joined } from "./words.js";

// Milliseconds for which rows stay put after the pointer has moved, so that a click hits its job.
const STILLNESS = 2000;

const list = find("#jobs");
let cursors = []; // for each page before this one, its last id
let lastId = null;
let stillUntil = 0;
let newestRequest = 0;

list.onpointermove = () => (stillUntil = Date.now() + STILLNESS);
find("#job-filter").onchange = () => act(() => (cursors = []));
find("#newer").onclick = () => act(() => cursors.pop());
find("#older").onclick = () => act(() => cursors.at(-1) !== lastId && cursors.push(lastId));

export async function refreshJobs({ force = false } = {}) {
  if (!force && Date.now() < stillUntil) return;
  const wanted = { status: find("#job-filter").value, after: cursors.at(-1) };
  const query = new URLSearchParams(Object.entries(wanted).filter(([, value]) => value));
  const request = ++newestRequest;
  const page = await get(`dashboard/jobs?${query}`);
  if (request !== newestRequest) return;
  lastId = page.last_id;
  find("#newer").disabled = !cursors.length;
  find("#older").disabled = !page.has_more;
  showRows(list, "#job-row", page.data.map((each) => ({ id: each.job.id, ...each })), fill);
}

function fill(row, { job, input, output }) {
  const hasEnded = job.finished_at !== null;
  const clock = new Date(job.created_at * 1000).toLocaleTimeString("en-GB");
  const took = hasEnded && duration(job.finished_at - job.created_at);
  writeBadge(find(".badge", row), job.status);
  write(find(".input", row), input || job.id);
  write(find(".output", row), job.error?.message ?? output);
  write(find(".facts", row), joined(clock, job.priority, took));
  find(".open", row).onclick = () => openJob(job.id);
  find(".cancel", row).hidden = hasEnded;
  find(".cancel", row).onclick = () => act(() => post(`v1/jobs/${job.id}/cancel`));
  find(".retry", row).hidden = !hasEnded || job.status === "succeeded";
  find(".retry", row).onclick = (click) => click.detail < 2 && act(() => post(`v1/jobs/${job.id}/retry`));
}

async function act(action) {
  write(find("#job-error"), "");
  try {
    await action();
    await refreshJobs({ force: true });
  } catch (error) {
    write(find("#job-error"), error.message);
  }
}
