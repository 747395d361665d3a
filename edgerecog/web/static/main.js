// The entry point: selects a tab, and polls its data while it is visible.

import { NetworkError, requestRefresh } from "./api.js";
import { $ } from "./dom.js";
import { suppressDoubleTap } from "./double_tap.js";
import { refreshHistory } from "./history.js";
import { refreshLabels } from "./labels.js";
import { refreshLiveView } from "./live_view.js";
import { refreshPassages } from "./passages.js";
import { refreshStatus, submitToken } from "./session.js";
import { clearError, showError } from "./toast.js";
import "./upload.js";
import { refreshVerification } from "./verification.js";

const LIVE_POLL_INTERVAL_MS = 400;
const DEFAULT_POLL_INTERVAL_MS = 2000;
const REFRESH_FUNCTIONS_BY_TAB = {
  "#aim": [refreshLiveView],
  "#history": [refreshHistory, refreshLabels],
  "#teach": [refreshPassages, refreshLabels],
  "#labels": [refreshLabels],
  "#verify": [refreshVerification, refreshLabels],
};
const scrollTopByTab = new Map();
let activeTab = "#aim";
let refreshError = null; // Shown once, so that a dismissed error does not return at each poll.
let isRefreshRequested = false;
let cancelPollDelay = null;

function handleHashChange() {
  if (location.hash.startsWith("#token=")) {
    submitToken(location.hash);
    history.replaceState(null, "", activeTab);
  }
  scrollTopByTab.set(activeTab, $(`section${activeTab}`).scrollTop);
  activeTab = location.hash in REFRESH_FUNCTIONS_BY_TAB ? location.hash : "#aim";
  for (const tab in REFRESH_FUNCTIONS_BY_TAB) {
    $(`section${tab}`).hidden = tab !== activeTab;
    $(`nav [href="${tab}"]`).ariaCurrent = tab === activeTab;
  }
  $(`section${activeTab}`).scrollTop = scrollTopByTab.get(activeTab) ?? 0;
  clearError();
  refreshError = null;
  requestRefresh();
}

async function refreshActiveTab() {
  if (!(await refreshStatus())) return;
  const results = await Promise.allSettled(REFRESH_FUNCTIONS_BY_TAB[activeTab].map((refresh) => refresh()));
  // The next `refreshStatus` reports a lost connection or a refused token.
  const errors = results.map(({ reason }) => reason).filter(Boolean);
  const error = errors.find((reason) => !(reason instanceof NetworkError) && reason.status !== 401) ?? null;
  if (error?.message === refreshError?.message) return;
  if (error) showError(error, $("nav"));
  else clearError((shownError) => shownError === refreshError);
  refreshError = error;
}

// Resolves after the poll interval, or as soon as `requestRefresh` is called.
function waitForNextPoll() {
  const isLiveViewVisible = activeTab === "#aim" && !$("main").hidden;
  return new Promise((resolve) => {
    cancelPollDelay = resolve;
    setTimeout(resolve, isLiveViewVisible ? LIVE_POLL_INTERVAL_MS : DEFAULT_POLL_INTERVAL_MS);
  });
}

addEventListener("click", suppressDoubleTap, { capture: true });
addEventListener("hashchange", handleHashChange);
addEventListener("changed", () => {
  isRefreshRequested = true;
  cancelPollDelay?.();
});
addEventListener("online", requestRefresh);
document.addEventListener("visibilitychange", requestRefresh);
handleHashChange();

while (true) {
  isRefreshRequested = false;
  if (!document.hidden) await refreshActiveTab();
  if (!isRefreshRequested) await waitForNextPoll();
}
