// Starts a batch from a JSONL file that is chosen, or dropped anywhere on the page.

import { notify, runAction } from "./actions.js";
import { upload } from "./api.js";
import { find, write } from "./dom.js";

const MAX_NAME_LENGTH = 200;
const SNIFFED_BYTES = 64 * 1024;
const TABLE_NAME = /\.(csv|tsv|xlsx|parquet)(\.gz)?$/i;
const TABLE_ADVICE = "For a table, run `stoker batch FILE -o OUT`.";

const form = find("#upload");
const picker = find("#upload-file");
let idempotencyKey; // one for each choice of a file, so that sending it again starts no second batch

const carriesFile = (drag) => drag.dataTransfer.types.includes("Files") && !find("main").hidden;

document.ondragover = (drag) => {
  if (!carriesFile(drag)) return;
  drag.preventDefault();
  form.classList.add("dropping");
};

document.ondragleave = () => form.classList.remove("dropping");

document.ondrop = (drop) => {
  if (!carriesFile(drop)) return;
  drop.preventDefault();
  form.classList.remove("dropping");
  find("dialog[open]")?.close();
  picker.files = drop.dataTransfer.files;
  picker.onchange();
  find("#upload-start").focus();
};

picker.onchange = () => {
  idempotencyKey = crypto.getRandomValues(new Uint32Array(4)).join("-");
  find("#upload-name").value = picker.files[0]?.name.slice(0, MAX_NAME_LENGTH) ?? "";
  const [file] = picker.files;
  const refusal = file && refusalOf(file);
  find("#upload-options").hidden = !file || Boolean(refusal);
  notify(find("#upload-notice"), refusal ?? "", { isError: true, stays: true });
  if (file && !refusal) warnUnlessJsonl(file);
};

// Every line of a table would fail, so a table starts no batch.
function refusalOf({ name }) {
  return TABLE_NAME.test(name) ? `${name} is a table, and this form takes only JSONL. ${TABLE_ADVICE}` : null;
}

// Warns if no line near the start of the file opens a JSON object. The API has the last word.
async function warnUnlessJsonl(file) {
  const start = await file.slice(0, SNIFFED_BYTES).text().catch(() => null);
  if (start === null || file !== picker.files[0]) return;
  if (start.startsWith("\x1f\ufffd")) return; // It is gzipped, which the API accepts.
  // Read as UTF-8, a UTF-16 file has NULs, and a byte order mark that cannot be decoded.
  if (/^\s*\{\s*"/m.test(start.replace(/^\ufffd+|\0/g, ""))) return;
  const advice = `Each line must be a JSON object. ${TABLE_ADVICE}`;
  notify(find("#upload-notice"), `${file.name} is not JSONL. ${advice}`, { isError: true, stays: true });
}

form.onsubmit = (event) => {
  event.preventDefault();
  runAction(find("#upload-start"), find("#upload-notice"), async () => {
    if (picker.files.length !== 1) throw new Error("A batch takes one file. Choose or drop just one.");
    const refusal = refusalOf(picker.files[0]);
    if (refusal) throw new Error(refusal);
    const fields = ["name", "priority", "model"].map((name) => [name, find(`#upload-${name}`).value.toWellFormed()]);
    const query = new URLSearchParams(fields.filter(([, value]) => value));
    write(find("#upload-start"), "Uploading…");
    const batch = await upload(`v1/batches?${query}`, picker.files[0], idempotencyKey).finally(() =>
      write(find("#upload-start"), "Start"),
    );
    picker.value = "";
    picker.onchange();
    location.hash = batch.id;
  });
};
