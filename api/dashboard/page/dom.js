// All text reaches the page through these functions, which never interpret it as HTML.

// Control characters, and the Unicode characters that change the direction of text.
const CONTROL_CHARACTERS = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/g;
// A request can hold megabytes of base64, which a browser takes seconds to lay out.
const MAX_TEXT_LENGTH = 50_000;

// No row moves for this long after the pointer does, so that a click hits the intended row.
const FREEZE_MS = 2000;

const TONES = {
  good: ["succeeded", "completed", "slots"],
  busy: ["running", "validating", "in_progress", "finalizing"],
  warn: ["expired", "kv_cache", "prefill", "cpu", "api", "max_running", "quarantine", "paused", "waiting", "draining", "drained"],
  bad: ["failed", "engine_down", "redis_full", "stalled"],
};

export const find = (selector, within = document) => within.querySelector(selector);

export function write(element, text) {
  const shown = printable(text);
  // Rewriting unchanged text would clear the user's selection.
  if (element.textContent !== shown) element.textContent = shown;
}

// Writes a message of the API's, in which `backticks` mark code.
export function writeMessage(element, message) {
  const parts = printable(message).split(/`([^`\n]+)`/);
  if (element.textContent === parts.join("")) return;
  element.replaceChildren(...parts.flatMap((part, index) => (index % 2 ? wrap("code", ...withWholeFlags(part)) : withWholeFlags(part))));
}

// The text as nodes, with each flag in a span, since a browser would break the line at its dashes.
function withWholeFlags(text) {
  const flag = (name) => Object.assign(wrap("span", name), { className: "flag" });
  return text.split(/(--[a-z][a-z-]{0,30})/).map((part, index) => (index % 2 ? flag(part) : part)).filter(Boolean);
}

function wrap(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

export function writeBadge(element, state, label = state.replaceAll("_", " ")) {
  write(element, label);
  element.dataset.tone = Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "";
}

// Points a link at the dialog of a job or batch.
export function linkTo(link, id) {
  if (link.hash !== `#${id}`) link.href = `#${id}`;
}

// Sets the choices of a select. It keeps its choice if it can, and otherwise takes `fallback`.
export function showOptions(select, names, fallback) {
  if (names.join() === [...select.options].map((option) => option.value).join()) return;
  const chosen = names.includes(select.value) ? select.value : fallback;
  select.replaceChildren(...names.map((name) => new Option("", name, false, name === chosen)));
  for (const option of select.options) write(option, option.value);
}

export function setProgress(element, value, max) {
  element.max = Math.max(1, max);
  element.value = value;
}

// Updates a list to show these items. Rows are matched by id and reused, so a row keeps its focus.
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

// Returns a function that shows items as `showRows` does, but moves no row under a moving pointer.
export function steadyRows(list, template, fill) {
  let frozenUntil = 0;
  list.onpointermove = () => (frozenUntil = Date.now() + FREEZE_MS);
  list.onpointerleave = () => (frozenUntil = 0);
  return (items) => {
    if (Date.now() >= frozenUntil) return showRows(list, template, items, fill);
    for (const row of list.children) {
      const item = items.find((each) => each.id === row.dataset.id);
      if (item) fill(row, item);
    }
  };
}

function printable(text) {
  const rest = text.length > MAX_TEXT_LENGTH ? "\n… (too long to show)" : "";
  return text.slice(0, MAX_TEXT_LENGTH).replaceAll("\r\n", "\n").replace(CONTROL_CHARACTERS, escaped) + rest;
}

function escaped(character) {
  const code = character.charCodeAt(0).toString(16);
  return code.length > 2 ? `\\u${code.padStart(4, "0")}` : `\\x${code.padStart(2, "0")}`;
}
