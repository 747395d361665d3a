// The client of the daemon's HTTP API.

import { showError, showToast } from "./toast.js";

const REQUEST_TIMEOUT_MS = 15_000;

// The request did not reach the gate, or its response was lost.
export class NetworkError extends Error {
  name = "NetworkError";
  message = "the gate does not answer";
}

// The gate responded with the HTTP error `status`.
export class ResponseError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const formatAuthorization = (token = localStorage.token ?? "") => `Bearer ${encodeURIComponent(token)}`;

// Sends an authorized request and resolves to its whole body, as a Blob. A `timeoutMs` of 0 disables the timeout.
export async function fetchApi(path, { token, timeoutMs = REQUEST_TIMEOUT_MS, ...options } = {}) {
  const headers = { Authorization: formatAuthorization(token) };
  const signal = timeoutMs ? AbortSignal.timeout(timeoutMs) : null;
  let response;
  let body;
  try {
    response = await fetch(`api/${path}`, { ...options, headers, signal });
    body = await response.blob();
  } catch {
    throw new NetworkError();
  }
  if (!response.ok) throw createResponseError(response.status, await body.text());
  return body;
}

// Returns the error for a failed response. One that is not the gate's JSON comes from a proxy or the HTTP server.
export function createResponseError(status, bodyText) {
  try {
    return new ResponseError(JSON.parse(bodyText).error, status);
  } catch {
    return status > 500 ? new NetworkError() : new ResponseError(`the gate refused the request (HTTP ${status})`, status);
  }
}

// Sends a GET request and resolves to the decoded response.
export async function getJson(path, options) {
  const body = await fetchApi(path, options);
  return JSON.parse(await body.text());
}

// Posts `body` as JSON, with no timeout. Resolves to the decoded response.
export function postRequest(path, body = {}) {
  return getJson(path, { method: "POST", body: JSON.stringify(body), timeoutMs: 0 });
}

// Asks the poll loop to refresh the active tab now.
export function requestRefresh() {
  dispatchEvent(new Event("changed"));
}

// Returns a function that undoes the gallery change of `response`, or null if it made none.
export function createUndoAction({ change_id: changeId }) {
  return changeId ? (button) => submitChange(button, "undo", { change_id: changeId }) : null;
}

// Posts a change while `control` is inert, and shows the result. Resolves to whether it succeeded.
// `undo` replaces the action of the toast's Undo button.
export async function submitChange(control, path, body, undo = null) {
  control.inert = true;
  try {
    const response = await postRequest(path, body);
    showToast(response.done, { undo: undo ?? createUndoAction(response) });
    return true;
  } catch (error) {
    showError(error, control);
    return false;
  } finally {
    control.inert = false;
    requestRefresh();
  }
}

// Saves the response to `path` as `fileName`, while `button` is disabled.
export async function downloadFile(button, path, fileName) {
  button.disabled = true;
  showToast(`preparing ${fileName}…`, { isPersistent: true });
  try {
    const url = URL.createObjectURL(await fetchApi(path, { timeoutMs: 0 }));
    Object.assign(document.createElement("a"), { href: url, download: fileName }).click();
    showToast(`downloaded ${fileName}`);
  } catch (error) {
    showError(error, button);
  } finally {
    button.disabled = false;
  }
}
