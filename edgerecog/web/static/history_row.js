// One passage of the History tab. It expands to the explanation of its result, and a form to correct it.

import { getJson } from "./api.js";
import { $, cloneTemplate, setListItems } from "./dom.js";
import { loadImageLazily } from "./images.js";
import { bindEnrollForm } from "./passages.js";

const DIRECTION_TEXT = { away: "drove away", toward: "drove toward the camera", still: "stood still" };

const formatPercent = (fraction) => (fraction > 0.99 ? "over 99%" : `${Math.round(100 * fraction)}%`);

function formatShortTime(time) {
  const date = new Date(time);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return date.toLocaleString([], { year, month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
}

// `index` 0 is the vehicle itself, and the others are candidates. Those two are expanded.
function createExplanationColumn({ title, crop, segments }, index) {
  const column = cloneTemplate("explanation-column");
  const [cropImage, segmentImage] = column.querySelectorAll("img");
  $("summary", column).textContent = index === 0 ? title : `Compared with ${title}`;
  cropImage.src = crop;
  segmentImage.src = segments;
  segmentImage.hidden = index === 0; // Each candidate's drawing includes the vehicle's segments.
  $(".key", column).hidden = index === 0;
  column.open = index <= 1;
  return column;
}

// Loads the drawings of an open row, once. After a failure, the next update of the row tries again.
async function loadExplanation(row) {
  if (!row.open || $("form", row).hidden || row.dataset.hasExplanation) return;
  row.dataset.hasExplanation = "true";
  try {
    const { columns } = await getJson(`passages/${row.dataset.key}/explanation`);
    if (columns.length) $(".explanation", row).replaceChildren(...columns.map(createExplanationColumn));
    else $(".explanation", row).append(loadThumbnailPanel(row.dataset.key));
  } catch {
    delete row.dataset.hasExplanation;
  }
}

// Returns the full-size thumbnail of a passage whose drawings are no longer stored.
function loadThumbnailPanel(passageId) {
  const panels = $(".panels", cloneTemplate("explanation-column"));
  panels.lastElementChild.remove();
  loadImageLazily($("img", panels), `passages/${passageId}/picture`);
  return panels;
}

export function createPassageRow({ event }) {
  const row = cloneTemplate("passage");
  bindEnrollForm($("form", row), () => [event.id]);
  row.ontoggle = () => loadExplanation(row);
  return row;
}

export function updatePassageRow(row, { event, taught, corrected, is_stored: isStored, reasons, advice }) {
  const result = event.label ?? "Unknown";
  $(".name b", row).textContent = corrected ?? result;
  const details = [formatShortTime(event.time), event.color, corrected && "corrected"];
  $(".name .muted", row).textContent = details.filter(Boolean).join(" · ");

  const facts = [
    `#${event.seq}`,
    new Date(event.time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" }),
    DIRECTION_TEXT[event.direction],
    event.label && `confidence ${formatPercent(event.confidence)}`,
    corrected ? `reported as ${result}, corrected to ${corrected}` : taught && `taught as ${taught}`,
  ];
  $(".facts", row).textContent = facts.filter(Boolean).join(" · ");
  setListItems($(".reasons", row), reasons);
  setListItems($(".warnings", row), advice);
  $("form", row).hidden = !isStored;
  $(".expired", row).hidden = isStored;
  $(".thumbnail img", row).hidden = !isStored;
  if (isStored) loadImageLazily($(".thumbnail img", row), `passages/${event.id}/picture`);
  loadExplanation(row);
}
