// The only ways in which anything gets onto the page. Users' text goes in as text.

// Control characters, and those that turn the direction of the text after them.
const CONTROL = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
// A request can hold megabytes of base64, which a browser takes seconds to lay out.
const LONGEST = 50_000;

const TONES = {
  good: ["succeeded", "completed", "slots"],
  busy: ["running", "validating", "in_progress", "finalizing"],
  warn: ["expired", "kv_cache", "prefill", "cpu", "api", "max_running", "quarantine"],
  bad: ["failed", "engine_down", "redis_full"],
};

export const find = (selector, within = document) => within.querySelector(selector);

export function write(element, text) {
  const rest = text.length > LONGEST ? "\n… (too long to show)" : "";
  const shown = text.slice(0, LONGEST).replaceAll("\r\n", "\n").replace(CONTROL, escaped) + rest;
  // Writing it again would drop a selection.
  if (element.textContent !== shown) element.textContent = shown;
}

export function writeBadge(element, state, words = state.replaceAll("_", " ")) {
  write(element, words);
  element.dataset.tone = Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "";
}

export function setProgress(element, value, max) {
  element.max = Math.max(1, max);
  element.value = value;
}

// Makes a list show these items, by their ids. A row that stays is the same element, and keeps focus.
export function showRows(list, template, items, fill) {
  const rows = new Map([...list.children].map((row) => [row.dataset.id, row]));
  const ids = new Set(items.map((item) => item.id));
  for (const [id, row] of rows) if (!ids.has(id)) row.remove();
  items.forEach((item, index) => {
    const row = rows.get(item.id) ?? find(template).content.firstElementChild.cloneNode(true);
    row.dataset.id = item.id;
    fill(row, item);
    if (list.children[index] !== row) list.insertBefore(row, list.children[index] ?? null);
  });
}

function escaped(character) {
  const code = character.charCodeAt(0).toString(16);
  return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
}
