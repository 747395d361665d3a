// The History tab's chart: passages in each hour of the day, stacked by model, and each model's total.

import { $, cloneTemplate, formatCount } from "./dom.js";

const DEFAULT_MODEL_ROWS = 5;
const chart = $("#chart");
let counts = null; // The `hours` and `models` that are drawn.
let selectModel = null;
let selectedHour = null; // Null selects the busiest hour.
let areAllModelsShown = false;

const getModelName = ({ label }) => label ?? "Unknown";

function getSeriesClass({ label, hours }, rank) {
  if (label === null) return "series-unknown";
  return hours ? `series-${rank}` : "series-other";
}

function createBar(className, dimension, fraction) {
  const bar = Object.assign(document.createElement("i"), { className });
  bar.style[dimension] = `${100 * fraction}%`;
  return bar;
}

function formatHour(hour) {
  return `${hour}:00–${hour + 1}:00: ${formatCount(counts.hours[hour], "passage")}`;
}

function createHourColumn(totalCount, hour) {
  const maxCount = Math.max(...counts.hours);
  const column = Object.assign(document.createElement("div"), { role: "img", title: formatHour(hour) });
  let otherCount = totalCount;
  counts.models.forEach((model, rank) => {
    if (!model.hours?.[hour]) return;
    otherCount -= model.hours[hour];
    column.append(createBar(getSeriesClass(model, rank), "height", model.hours[hour] / maxCount));
  });
  if (otherCount) column.append(createBar("series-other", "height", otherCount / maxCount));
  column.classList.toggle("selected", hour === selectedHour);
  column.onclick = () => {
    selectedHour = hour === selectedHour ? null : hour;
    drawChart();
  };
  return column;
}

function createModelRow(model, rank) {
  const row = cloneTemplate("model-count");
  const bar = createBar(getSeriesClass(model, rank), "width", model.count / counts.models[0].count);
  $(".name", row).textContent = getModelName(model);
  $("i", row).replaceWith(bar);
  $(".count", row).textContent = model.count.toLocaleString();
  row.onclick = () => selectModel(model.label);
  return row;
}

function drawChart() {
  const { hours, models } = counts;
  chart.hidden = !models.length;
  const busiestHour = hours.indexOf(Math.max(...hours));
  $(".caption", chart).textContent = selectedHour === null ? `Busiest, ${formatHour(busiestHour)}` : formatHour(selectedHour);
  $(".hours", chart).replaceChildren(...hours.map(createHourColumn));
  const shownModels = areAllModelsShown ? models : models.slice(0, DEFAULT_MODEL_ROWS);
  $(".models", chart).replaceChildren(...shownModels.map(createModelRow));
  Object.assign($("[name=all-models]", chart), {
    hidden: models.length <= DEFAULT_MODEL_ROWS,
    textContent: areAllModelsShown ? "Show fewer" : `Show ${models.length - DEFAULT_MODEL_ROWS} more`,
  });
}

// Draws the counts of a history response. `onSelectModel` is called with the label of a tapped model.
export function renderChart({ hours, models }, onSelectModel) {
  selectModel = onSelectModel;
  if (JSON.stringify({ hours, models }) === JSON.stringify(counts)) return;
  counts = { hours, models };
  drawChart();
}

$("[name=all-models]", chart).onclick = () => {
  areAllModelsShown = !areAllModelsShown;
  drawChart();
};
