// The History tab: filters, the paged list of passages, and the CSV export.

import { downloadFile, getJson, requestRefresh } from "./api.js";
import { renderChart } from "./chart.js";
import { $, formatCount, isTypingIn, reconcileChildren } from "./dom.js";
import { createPassageRow, updatePassageRow } from "./history_row.js";

const section = $("#history");
const list = $(".list", section);
const filterForm = $("#history-filter");
const fields = filterForm.elements;
let offset = 0; // Of the first listed passage, counted from the newest.
let page = null; // The response that is displayed, or null if the filter has changed since.
let requestNumber = 0;

function getFilterParameters() {
  const { period, from, to, label, color, outcome } = Object.fromEntries(new FormData(filterForm));
  const days = period === "range" ? { from, to } : { from: period, to: period };
  return { ...days, label, color, outcome, zone: Intl.DateTimeFormat().resolvedOptions().timeZone ?? "" };
}

// While the user reads or pages through the list, newer passages are only counted, so that nothing moves.
function isListPinned() {
  const isScrolledIntoList = list.getBoundingClientRect().top < section.getBoundingClientRect().top;
  return page !== null && (offset > 0 || isScrolledIntoList || $(".passage[open]", list) !== null);
}

// Gives `select` one option for each of `values`, after its first option. The selected one is retained.
function setOptions(select, values) {
  const [anyOption, ...options] = select.options;
  const selectedValue = select.value;
  const newValues = !selectedValue || values.includes(selectedValue) ? values : [selectedValue, ...values];
  if (options.map(({ value }) => value).join("\n") === newValues.join("\n")) return;
  select.replaceChildren(anyOption, ...newValues.map((value) => new Option(value, value)));
  select.value = selectedValue;
}

function renderPage() {
  const { rows, total_count: totalCount, page_size: pageSize } = page;
  setOptions(fields.label, page.labels);
  setOptions(fields.color, page.colors);
  renderChart(page, selectModel);
  $("#history-count").textContent = formatCount(totalCount, "passage");
  const hasFilter = [...new FormData(filterForm).values()].some(Boolean);
  list.dataset.empty = hasFilter ? "No passage matches these filters." : "No vehicle has passed yet.";
  reconcileChildren(list, rows, ({ event }) => event.id, createPassageRow, updatePassageRow);
  $("#pager").hidden = totalCount <= pageSize;
  $("#pager span").textContent =
    `${(offset + 1).toLocaleString()}–${(offset + rows.length).toLocaleString()} of ${totalCount.toLocaleString()}`;
  $("#pager [name=newer]").disabled = offset === 0;
  $("#pager [name=older]").disabled = offset + pageSize >= totalCount;
}

// Fetches and renders the current page of the history.
export async function refreshHistory() {
  const number = ++requestNumber;
  const isPinned = isListPinned();
  const parameters = { ...getFilterParameters(), offset, through_seq: isPinned ? page.newest_seq : "" };
  const response = await getJson(`history?${new URLSearchParams(parameters)}`);
  if (number !== requestNumber || isPinned !== isListPinned()) return;
  const newerCount = response.newer_count;
  Object.assign($("#show-newer"), { hidden: !newerCount, textContent: `Show ${newerCount.toLocaleString()} new` });
  if (isTypingIn(list)) return;
  const hasTurnedPage = page !== null && page.offset !== response.offset;
  page = response;
  offset = response.offset;
  renderPage();
  if (hasTurnedPage) $("#history-count").parentElement.scrollIntoView();
}

function showPage(newOffset) {
  offset = newOffset;
  requestNumber++; // Discards a response that is on its way.
  if (isTypingIn(list)) document.activeElement.blur();
  $(".passage[open]", list)?.removeAttribute("open");
  requestRefresh();
}

function showNewest() {
  for (const day of filterForm.querySelectorAll(".day")) day.hidden = fields.period.value !== "range";
  page = null;
  showPage(0);
}

// Filters by the chart's `label`, or by the outcome "unknown" if it is null. A second call clears that filter.
function selectModel(label) {
  const [select, value] = label === null ? [fields.outcome, "unknown"] : [fields.label, label];
  select.value = select.value === value ? "" : value;
  showNewest();
}

filterForm.onchange = showNewest;
filterForm.onsubmit = (event) => event.preventDefault();
$("#show-newer").onclick = showNewest;
$("#pager [name=newer]").onclick = () => page && showPage(Math.max(offset - page.page_size, 0));
$("#pager [name=older]").onclick = () => page && showPage(offset + page.page_size);
$("#export-csv").onclick = () => {
  const path = `history.csv?${new URLSearchParams(getFilterParameters())}`;
  downloadFile($("#export-csv"), path, `${$("#gate").textContent}-history.csv`);
};
showNewest();
