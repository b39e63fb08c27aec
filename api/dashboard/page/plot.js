// A live plot of a few lines, in plain SVG. It holds what this page has seen since it was opened.

import { write } from "./dom.js";
import { duration } from "./words.js";

// Seconds across. The plot widens as it fills.
const SPANS = [60, 120, 300, 600];
// A longer gap between two points, as in an outage, breaks the line.
const LONGEST_GAP = 10;
const MARGIN = { left: 44, top: 6, bottom: 18 };

// Round numbers whose halves are round too.
const decades = (from, to) =>
  Array.from({ length: to - from }, (_, n) => [2, 4, 6, 10].map((each) => each * 10 ** (from + n))).flat();
export const COUNTS = decades(0, 10);
export const TIMES = [1, 2, 4, 10, 20, 40, 60, 240, 600, 1200, 3600, ...decades(0, 3).map((h) => h * 7200)];

export class Plot {
  #points = [];
  #svg = shape("svg", { role: "img" });
  #values = new Map();
  #scale;

  // `scale` has the `tops` that the axis may end at, and the words for a `value` and for a `tick`.
  constructor(figure, names, scale) {
    this.#scale = scale;
    const legend = document.createElement("figcaption");
    for (const name of names) {
      const entry = legend.appendChild(document.createElement("span"));
      entry.className = name;
      this.#values.set(name, entry.appendChild(document.createElement("b")));
      entry.append(` ${name}`);
    }
    this.#svg.ariaLabel = `${figure.textContent}, over time`;
    figure.append(legend, this.#svg);
    new ResizeObserver(() => this.#draw()).observe(figure);
  }

  // `valueOf` takes the name of a line.
  add(valueOf) {
    const at = Date.now() / 1000;
    const values = Object.fromEntries([...this.#values.keys()].map((name) => [name, valueOf(name)]));
    this.#points = [...this.#points.filter((point) => at - point.at <= SPANS.at(-1)), { at, values }];
    for (const [name, element] of this.#values) write(element, this.#scale.value(values[name]));
    this.#draw();
  }

  #draw() {
    const points = this.#points;
    const { width, height } = this.#svg.getBoundingClientRect();
    if (!points.length || !width) return;
    const now = points.at(-1).at;
    const span = SPANS.find((each) => each >= now - points[0].at);
    const highest = Math.max(...points.flatMap((point) => Object.values(point.values)));
    const top = this.#scale.tops.find((each) => each >= highest) ?? highest;
    const x = (at) => width - ((now - at) / span) * (width - MARGIN.left);
    const y = (value) => MARGIN.top + (1 - value / top) * (height - MARGIN.top - MARGIN.bottom);

    const grid = [0, top / 2, top].flatMap((value) => [
      shape("line", { x1: MARGIN.left, x2: width, y1: y(value), y2: y(value) }),
      label(this.#scale.tick(value), MARGIN.left - 6, y(value) + 4, "end"),
    ]);
    const times = [label(`${duration(span)} ago`, MARGIN.left, height, "start"), label("now", width, height, "end")];
    const lines = [...this.#values.keys()].reverse().map((name) => {
      const steps = points.map(({ at, values }, index) => {
        const goesOn = index > 0 && at - points[index - 1].at <= LONGEST_GAP;
        return `${goesOn ? "L" : "M"}${x(at).toFixed(1)} ${y(values[name]).toFixed(1)}h0`;
      });
      return shape("path", { class: name, d: steps.join("") });
    });
    this.#svg.replaceChildren(...grid, ...times, ...lines);
  }
}

function shape(kind, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", kind);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function label(text, x, y, anchor) {
  const element = shape("text", { x, y, "text-anchor": anchor });
  write(element, text);
  return element;
}
