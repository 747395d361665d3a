// The Labels tab: the gallery's labels and their pictures, undo and downloads.

import { downloadFile, getJson, requestRefresh, submitChange } from "./api.js";
import { $, cloneTemplate, formatCount, reconcileChildren } from "./dom.js";
import { loadImageLazily } from "./images.js";
import { setNameOptions } from "./name_completion.js";

const MAX_VISIBLE_LABELS = 200;
const MIN_ADVISED_ENTRIES = 3;
const MAX_ADVISED_ENTRIES = 12; // More entries of one model add no accuracy.
let modelNames = [];
let completedLabels = [];
let labelItems = null;

const normalizeForSearch = (text) => text.normalize("NFKC").toLowerCase().replace(/\s+/g, "");

function createLabelRow({ label }) {
  const row = cloneTemplate("label");
  $("b", row).textContent = label;
  $("[name=rename]", row).onclick = () => {
    const newLabel = prompt("The new name. If another label has it, the two become one.", label);
    if (newLabel && newLabel !== label) submitChange(row, "rename", { label, to: newLabel });
  };
  $("[name=delete]", row).onclick = () => submitChange(row, "delete", { label });
  $("[name=restore]", row).onclick = () => submitChange(row, "restore", { label });
  $("[name=restore-entries]", row).onclick = () => submitChange(row, "restore-entries", { label });
  $("details", row).ontoggle = requestRefresh;
  return row;
}

function formatEntryCounts(totalCount, overlayCount) {
  const total = formatCount(totalCount, "picture");
  return overlayCount ? `${total}, ${overlayCount} taught here` : total;
}

// Returns whether and why more pictures would help, or an empty string.
function formatAdvice(entryCount, nearMissCount) {
  if (entryCount < MIN_ADVISED_ENTRIES) {
    return `More pictures would help: add ${MIN_ADVISED_ENTRIES - entryCount} in another color or light.`;
  }
  if (!nearMissCount || entryCount >= MAX_ADVISED_ENTRIES) return "";
  return `More pictures may help: it was the nearest label for ${formatCount(nearMissCount, "unknown passage")} under Teach.`;
}

function updateLabelRow(row, { entries, taught, nearMissCount, hidden = false }) {
  $(".advice", row).textContent = hidden ? "hidden at this gate" : formatAdvice(entries, nearMissCount);
  $("details", row).hidden = hidden;
  if (!hidden) $("summary", row).textContent = formatEntryCounts(entries, taught);
  // A hidden label has only the Restore button, and a visible label has only the others.
  for (const button of row.querySelectorAll(".row button")) button.hidden = hidden !== (button.name === "restore");
}

function createEntry({ digest, source }) {
  const entry = cloneTemplate("entry");
  entry.title = source;
  loadImageLazily($("img", entry), `entries/${digest}/picture`);
  $("button", entry).onclick = () => submitChange(entry, "remove-entry", { digest });
  return entry;
}

// Fetches and renders the pictures of the label in `row`.
async function refreshEntries(row) {
  const query = new URLSearchParams({ label: $("b", row).textContent });
  const { entries, removed_count: removedCount } = await getJson(`entries?${query}`);
  reconcileChildren($(".members", row), entries, ({ digest }) => digest, createEntry);
  Object.assign($("[name=restore-entries]", row), {
    hidden: !removedCount,
    textContent: `Restore ${formatCount(removedCount, "removed picture")}`,
  });
}

function renderLabels() {
  if (!labelItems) return;
  $("#labels .list").dataset.empty = labelItems.length
    ? `Nothing matches “${$("#filter").value.trim()}”.`
    : "No labels. Name a group under Teach, or upload photos there.";
  const query = normalizeForSearch($("#filter").value);
  const matches = labelItems.filter(({ label }) => normalizeForSearch(label).includes(query));
  const getKey = ({ label, hidden }) => `${hidden} ${label}`;
  reconcileChildren($("#labels .list"), matches.slice(0, MAX_VISIBLE_LABELS), getKey, createLabelRow, updateLabelRow);
  const omittedCount = matches.length - MAX_VISIBLE_LABELS;
  $("#omitted-labels").textContent = omittedCount > 0 ? `${omittedCount} more; type to find one.` : "";
}

// Offers `labels` as completions at once, and the list of makes and models when it has loaded.
async function updateNameOptions(labels) {
  const datalist = $("#label-options");
  completedLabels = labels;
  setNameOptions(datalist, labels, modelNames);
  if (modelNames.length) return;
  modelNames = await getJson("model-names").catch(() => []); // The next change of the labels retries.
  setNameOptions(datalist, completedLabels, modelNames);
}

// Fetches the labels and the last change, and updates the list, the Undo button and the autocompletion.
export async function refreshLabels() {
  const { labels, hidden: hiddenLabels, undo: lastChange, near_misses: nearMisses } = await getJson("labels");
  Object.assign($("#undo"), {
    disabled: !lastChange,
    textContent: lastChange ? `Undo: ${lastChange.description}` : "Undo",
    value: lastChange?.id ?? "",
  });
  const nearMissCounts = new Map(Object.entries(nearMisses));
  const newItems = [
    ...labels.map((item) => ({ ...item, nearMissCount: nearMissCounts.get(item.label) })),
    ...hiddenLabels.map((label) => ({ label, hidden: true })),
  ];
  if (JSON.stringify(newItems) !== JSON.stringify(labelItems)) {
    labelItems = newItems;
    renderLabels();
    updateNameOptions(labels.map(({ label }) => label));
  }
  await Promise.all([...document.querySelectorAll("#labels:not([hidden]) .label:has([open])")].map(refreshEntries));
}

$("#filter").oninput = renderLabels;
$("#undo").onclick = () => submitChange($("#undo"), "undo", { change_id: $("#undo").value });
for (const button of document.querySelectorAll("[data-download]")) {
  const scope = button.dataset.download;
  const suffix = scope === "taught" ? "-taught" : "";
  button.onclick = () => downloadFile(button, `download/${scope}`, `${$("#gate").textContent}${suffix}.gallery`);
}
