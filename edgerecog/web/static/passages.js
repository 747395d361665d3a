// The Teach tab: clusters of unknown passages.

import { getJson, requestRefresh, submitChange } from "./api.js";
import { $, cloneTemplate, formatCount, isTypingIn, reconcileChildren } from "./dom.js";
import { loadImageLazily } from "./images.js";
import { showError } from "./toast.js";

const NO_CLUSTERS_MESSAGE = "No unknown vehicle is waiting.";

const formatTime = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
const getPassageId = ({ event }) => event.id;

// Makes `form` enroll the passages that `getPassageIds` returns. Its label is cleared on success.
export function bindEnrollForm(form, getPassageIds) {
  form.onsubmit = async (submitEvent) => {
    submitEvent.preventDefault();
    const ids = getPassageIds();
    if (!ids.length) return;
    const isEnrolled = await submitChange(form, "teach", { ids, label: form.elements.label.value });
    if (!isEnrolled) return;
    form.elements.label.value = "";
    form.elements.label.blur();
  };
}

// Returns the IDs of the checked passages in `form`, and shows an error if there are none.
function requireSelectedIds(form) {
  const ids = new FormData(form).getAll("ids");
  if (!ids.length) showError(new Error("tick at least one picture"), form);
  return ids;
}

function createClusterCard() {
  const form = cloneTemplate("cluster");
  bindEnrollForm(form, () => requireSelectedIds(form));
  $("button.secondary", form).onclick = () => {
    const ids = requireSelectedIds(form);
    if (ids.length && confirm("Erase the ticked pictures for good?")) submitChange(form, "forget", { ids });
  };
  return form;
}

function createClusterMember({ event }) {
  const member = cloneTemplate("member");
  $("input", member).value = event.id;
  member.title = formatTime(event.time);
  loadImageLazily($("img", member), `passages/${event.id}/picture`);
  return member;
}

// Returns a button that teaches its cluster as `name`.
function createSuggestion(name) {
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: name });
  button.onclick = () => {
    button.form.elements.label.value = name;
    button.form.requestSubmit();
  };
  return button;
}

function updateClusterCard(form, { passages, suggestions }) {
  const isSingle = passages.length === 1;
  const latestTime = formatTime(passages[0].event.time);
  $("h2", form).textContent = isSingle ? "Seen once" : `Seen ${passages.length} times`;
  $("p", form).textContent = isSingle ? latestTime : `Last on ${latestTime}. Untick any that is another model.`;
  reconcileChildren($(".members", form), passages, getPassageId, createClusterMember);
  reconcileChildren($(".suggestions", form), suggestions, (name) => name, createSuggestion);
}

// Fetches and renders the clusters. While the user types, they are left as they are: a new passage would move
// the field, and would be taught without having been seen.
export async function refreshPassages() {
  const { groups: clusters } = await getJson("passages");
  const passageIds = clusters.flatMap(({ passages }) => passages.map(getPassageId));
  const isTyping = isTypingIn($("#teach"));
  const shownIds = new Set([...document.querySelectorAll("#teach [name=ids]")].map(({ value }) => value));
  $("#show-clusters").hidden = !isTyping || passageIds.every((id) => shownIds.has(id));
  if (isTyping) return;
  $("#teach-count").textContent = passageIds.length ? formatCount(passageIds.length, "unknown passage") : NO_CLUSTERS_MESSAGE;
  reconcileChildren($("#teach .cards"), clusters, ({ number }) => number, createClusterCard, updateClusterCard);
}

$("#show-clusters").onclick = () => {
  document.activeElement.blur();
  requestRefresh();
};
