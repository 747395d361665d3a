// The notification row at the bottom of the page.

import { $ } from "./dom.js";

const TOAST_TIMEOUT_MS = 12_000;
const toast = $("#toast");
let hideTimer;
let shownError = null; // The error in the toast, and the `source` element whose action caused it.

// Shows `message`. `undo` is called with the Undo button when that is tapped. `progress` is from 0 to 1.
export function showToast(message, { undo = null, progress = null, isError = false, isPersistent = false } = {}) {
  const undoButton = $("[name=undo]", toast);
  if ($("span", toast).textContent !== message) $("span", toast).textContent = message;
  Object.assign(undoButton, { hidden: !undo, onclick: () => undo(undoButton) });
  Object.assign($("progress", toast), { hidden: progress === null, value: progress ?? 0 });
  $("[name=dismiss]", toast).hidden = progress !== null;
  toast.classList.toggle("error", isError);
  toast.hidden = false;
  shownError = null;
  clearTimeout(hideTimer);
  if (!isError && !isPersistent && progress === null) hideTimer = setTimeout(hideToast, TOAST_TIMEOUT_MS);
}

// Shows `error` until it is dismissed or replaced, or the user edits `source` or leaves the tab.
export function showError(error, source) {
  showToast(error.message, { isError: true });
  shownError = { error, source };
}

// Hides the toast if it shows an error for which `isCured(error, source)` is true.
export function clearError(isCured = () => true) {
  if (shownError && isCured(shownError.error, shownError.source)) hideToast();
}

function hideToast() {
  toast.hidden = true;
  shownError = null;
}

$("[name=dismiss]", toast).onclick = hideToast;
addEventListener("input", ({ target }) => clearError((_, source) => source.contains(target)));
