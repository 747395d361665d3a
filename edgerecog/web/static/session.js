// The token, the login form, and the gate's status and alert, which every tab shows.

import { NetworkError, getJson, requestRefresh } from "./api.js";
import { $ } from "./dom.js";
import { retryFailedImages } from "./images.js";
import { clearError, showToast } from "./toast.js";

const STATUS_TIMEOUT_MS = 6000;
const WRONG_TOKEN_MESSAGE = "That token is wrong or out of date. Run the command above for the current link.";
const REVOKED_TOKEN_MESSAGE = "The gate has a new token. Run the command above for the current link.";
const OFFLINE_ALERT = {
  title: "The gate does not answer",
  detail: "This page is out of date. It will reconnect by itself.",
  is_critical: true,
};
let pendingToken = null; // Replaces the stored token only once the gate has accepted it.
let isOffline = false;

// Takes the token of a link or of the login form. The next `refreshStatus` checks it.
export function submitToken(linkOrToken) {
  pendingToken = linkOrToken.trim().split("#token=").at(-1);
  requestRefresh();
}

// Resolves to the gate's status, or to null if it refuses `token`.
function fetchStatus(token) {
  return getJson("status", { token, timeoutMs: STATUS_TIMEOUT_MS }).catch((error) => {
    if (error.status === 401) return null;
    throw error;
  });
}

// Resolves to the status under the pending token or else the stored one, or to null if neither is valid.
async function authenticate() {
  const token = pendingToken;
  const pendingStatus = token === null ? null : await fetchStatus(token);
  if (pendingToken === token) pendingToken = null;
  if (pendingStatus) localStorage.token = token;
  const status = pendingStatus ?? (await fetchStatus());
  const isRefused = token !== null && !pendingStatus;
  if (status) {
    $("#login").reset();
    $("#login-error").textContent = "";
    if (isRefused) showToast("that link is out of date; you are still signed in");
  } else if (isRefused) {
    $("#login-error").textContent = WRONG_TOKEN_MESSAGE;
  } else if (!$("main").hidden) {
    $("#login-error").textContent = REVOKED_TOKEN_MESSAGE;
  }
  return status;
}

function renderAlert(alert) {
  const banner = $("#alert");
  banner.hidden = !alert;
  document.title = alert?.is_critical ? `⚠ ${alert.title}` : $("#gate").textContent;
  if (!alert || banner.textContent === alert.title + alert.detail) return;
  banner.classList.toggle("critical", alert.is_critical);
  $("b", banner).textContent = alert.title;
  $("p", banner).textContent = alert.detail;
}

// Fetches and renders the status, or shows the login form. Resolves to whether the tabs can be refreshed.
export async function refreshStatus() {
  let status;
  try {
    status = await authenticate();
  } catch (error) {
    isOffline = true;
    renderAlert(error instanceof NetworkError ? OFFLINE_ALERT : { ...OFFLINE_ALERT, detail: error.message });
    dispatchEvent(new Event("disconnected"));
    return false;
  }
  if (isOffline) clearError((error) => error instanceof NetworkError);
  isOffline = false;
  $("#login").hidden = Boolean(status);
  $("main").hidden = !status;
  $("#gate").textContent = status?.gate ?? "edgerecog";
  $("#status").textContent = status?.summary ?? "";
  renderAlert(status?.alert);
  if (status) retryFailedImages();
  return Boolean(status);
}

$("#login").onsubmit = (event) => {
  event.preventDefault();
  submitToken($("#login input").value);
};
$("#login").oninput = () => ($("#login-error").textContent = "");
