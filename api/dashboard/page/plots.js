// The data of the three plots: the API's history of the last hour, and then a point for each refresh.

import { get } from "./api.js";
import { find } from "./dom.js";
import { PRIORITIES, count, duration, short } from "./format.js";
import { COUNT_AXIS_TOPS, DURATION_AXIS_TOPS, MAX_GAP_SECONDS, LineChart } from "./line-chart.js";

// The history is fetched again this often. That bounds the number of points, which it replaces.
const RELOAD_SECONDS = 300;
// The bound while the history cannot be fetched: an hour of refreshes.
const MAX_SAMPLES = 3600;

const counts = { tops: COUNT_AXIS_TOPS, value: count, tick: short };
const durations = { tops: DURATION_AXIS_TOPS, value: duration, tick: duration };
const plots = [
  [new LineChart(find("#speed-plot"), ["generated"], counts), (sample) => ({ generated: sample.tokens_per_second })],
  [new LineChart(find("#depth-plot"), PRIORITIES, counts), (sample) => sample.queued],
  [new LineChart(find("#wait-plot"), PRIORITIES, durations), (sample) => sample.waits],
];

let samples = [];
let needsHistory = true;
let loadedAt = 0;

export function addSample(sample) {
  const now = Date.now() / 1000;
  if (now - samples.at(-1)?.at > MAX_GAP_SECONDS) needsHistory = true;
  samples = [...samples.slice(-MAX_SAMPLES), { at: now, ...sample }];
  draw();
}

// Fetches the history, if it is due or the page has missed some of it.
export async function refreshPlots() {
  const now = Date.now() / 1000;
  if (!samples.length || (!needsHistory && now - loadedAt < RELOAD_SECONDS)) return;
  const history = (await get("dashboard/history")).map(([age, sample]) => ({ at: now - age, ...sample }));
  const latest = samples.at(-1);
  samples = [...history.filter((sample) => sample.at <= latest.at), latest];
  [needsHistory, loadedAt] = [false, now];
  draw();
}

function draw() {
  for (const [plot, valuesOf] of plots) {
    plot.show(samples.map((sample) => ({ at: sample.at, isOutage: sample.is_outage, values: valuesOf(sample) })));
  }
}
