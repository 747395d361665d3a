// The review page of `edgerecog gallery discover`. It shows one cluster at a time.

import { $, cloneTemplate, formatCount } from "./dom.js";
import { suppressDoubleTap } from "./double_tap.js";
import { setNameOptions } from "./name_completion.js";

const REQUEST_TIMEOUT_MS = 30_000;
const form = $("#review-cluster");
let review = { clusters: [] };
let modelNames = [];
let currentCluster = null;

// Sends an authorized GET, or a POST if there is a `body`. Rejects with a message for the operator.
async function sendRequest(path, body) {
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: { Authorization: `Bearer ${encodeURIComponent(sessionStorage.reviewToken ?? "")}` },
    signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
  }).catch(() => {
    throw new Error("no response; run 'edgerecog gallery discover' again to resume");
  });
  if (response.ok) return response;
  if (response.status === 401) throw new Error("open the link that 'edgerecog gallery discover' printed last");
  const errorBody = await response.json().catch(() => ({ error: response.statusText }));
  throw new Error(errorBody.error);
}

async function requestJson(path, body) {
  const response = await sendRequest(path, body);
  return response.json();
}

function showError(error) {
  Object.assign($("#review-error"), { hidden: !error, textContent: error?.message ?? "" });
}

const isPending = (cluster) => !cluster.label && !cluster.skipped;

function createMember(cluster, member) {
  const element = cloneTemplate("review-member");
  const checkbox = Object.assign($("input", element), { value: member });
  // A picture is selected only once it is visible, so that no unseen vehicle is enrolled.
  checkbox.disabled = true;
  const image = $("img", element);
  image.onload = () => {
    URL.revokeObjectURL(image.src);
    Object.assign(checkbox, { disabled: false, checked: !cluster.label || cluster.enrolled.includes(member) });
  };
  sendRequest(`vehicles/${member}`)
    .then(async (response) => (image.src = URL.createObjectURL(await response.blob())))
    .catch(showError);
  return element;
}

function createSuggestion(name) {
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: name });
  button.onclick = () => confirmCluster(name);
  return button;
}

function createDecidedRow(cluster) {
  const row = cloneTemplate("review-row");
  $(".name", row).textContent = `${cluster.label ?? "Skipped"} (${formatCount(cluster.size, "vehicle")})`;
  $("button", row).onclick = () => showCluster(cluster);
  return row;
}

function showCluster(cluster) {
  currentCluster = cluster;
  form.hidden = !cluster;
  $("#review-done").hidden = Boolean(cluster);
  if (!cluster) return;
  $("h2", form).textContent = `Group ${cluster.id}: ${formatCount(cluster.size, "vehicle")}`;
  $("#review-members").replaceChildren(...cluster.members.map((member) => createMember(cluster, member)));
  $("#review-suggestions").replaceChildren(...cluster.suggestions.map(createSuggestion));
  form.elements.label.value = cluster.label ?? "";
  $("#review").scrollTo(0, 0);
}

function renderReview() {
  const decided = review.clusters.filter((cluster) => !isPending(cluster));
  const labels = [...new Set(decided.map((cluster) => cluster.label).filter(Boolean))];
  $("#review-progress").textContent = `${decided.length} of ${formatCount(review.clusters.length, "group")} reviewed`;
  $("#review-done").textContent =
    `All groups are reviewed, and ${review.gallery} has ${formatCount(labels.length, "name")} from them. ` +
    "Press Ctrl-C in the terminal to finish.";
  $("#review-decided").hidden = !decided.length;
  $("#review-decided").replaceChildren(...decided.map(createDecidedRow));
  setNameOptions($("#label-options"), labels, modelNames);
  showCluster(review.clusters.find(isPending));
}

// Posts a decision on `cluster`, and shows the next pending cluster. With `undoText`, offers to undo it.
async function submitDecision(cluster, action, body, undoText) {
  $("#review").inert = true;
  try {
    review = await requestJson(`clusters/${cluster.id}/${action}`, body);
    showError(null);
    const onclick = () => restoreCluster(cluster);
    Object.assign($("#review-undo"), { hidden: !undoText, textContent: `Undo: ${undoText}`, onclick });
    renderReview();
  } catch (error) {
    showError(error);
  } finally {
    $("#review").inert = false;
  }
}

function confirmCluster(label) {
  const members = new FormData(form).getAll("member");
  return submitDecision(currentCluster, "confirm", { label, members }, `group ${currentCluster.id} is ${label}`);
}

// Returns a cluster to the state that `previous` describes.
function restoreCluster(previous) {
  if (!previous.label) return submitDecision(previous, "reset", { skipped: previous.skipped });
  return submitDecision(previous, "confirm", { label: previous.label, members: previous.enrolled });
}

async function loadReview() {
  if (location.hash.startsWith("#token=")) {
    sessionStorage.reviewToken = location.hash.slice("#token=".length);
    history.replaceState(null, "", location.pathname);
  }
  try {
    [review, modelNames] = await Promise.all([requestJson("clusters"), requestJson("model-names")]);
    showError(null);
    renderReview();
  } catch (error) {
    showError(error);
  }
}

form.onsubmit = (event) => {
  event.preventDefault();
  confirmCluster(form.elements.label.value);
};
$("#review-skip").onclick = () =>
  submitDecision(currentCluster, "reset", { skipped: true }, `skip group ${currentCluster.id}`);
addEventListener("click", suppressDoubleTap, { capture: true });
addEventListener("hashchange", loadReview);
loadReview();
