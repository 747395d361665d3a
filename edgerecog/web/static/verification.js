// The Verify tab: refused vehicles, erasure of credentials, and labels that are one particular vehicle.

import { getJson, submitChange } from "./api.js";
import { $, cloneTemplate, formatCount, reconcileChildren } from "./dom.js";
import { loadImageLazily } from "./images.js";

const ERASE_CONFIRMATION = "Erase this credential and all its vehicles? This cannot be undone.";
const EXPLANATIONS_BY_REASON = {
  lines: "Its shape differs.",
  color: "Its color differs.",
  lighting: "The enrolled vehicle was never seen in this light.",
  not_enrolled: "The credential has no vehicle yet.",
};

function createRefusalCard(refusal) {
  const card = cloneTemplate("refusal");
  const { record_id: recordId, verification_id: verificationId } = refusal;
  const heading = refusal.result === "mismatch" ? "Mismatch" : "Inconclusive";
  $("b", card).textContent = `${heading}, ${new Date(refusal.time).toLocaleString()}`;
  $("p", card).textContent = EXPLANATIONS_BY_REASON[refusal.reason] ?? "";
  const figures = [
    [".presented", "Presented", refusal.color, `refused/${verificationId}`],
    [".enrolled", "Enrolled", refusal.expected_color, "enrolled"],
  ];
  for (const [selector, caption, color, path] of figures) {
    $(`${selector} figcaption`, card).textContent = color ? `${caption}: ${color}` : caption;
    loadImageLazily($(`${selector} img`, card), `credentials/${recordId}/${path}`);
  }
  $("[name=approve]", card).onclick = () =>
    submitChange(card, "credentials/approve", { record_id: recordId, verification_id: verificationId });
  $("[name=erase]", card).onclick = () =>
    confirm(ERASE_CONFIRMATION) && submitChange(card, "credentials/erase", { record_id: recordId });
  return card;
}

function createParticularRow(label) {
  const row = cloneTemplate("particular-label");
  $("b", row).textContent = label;
  $("button", row).onclick = () => submitChange(row, "mark", { label, particular: false });
  return row;
}

// Posts the body that `createBody` makes from the form's text, and clears the form if that succeeds.
function handleSubmit(form, path, createBody, confirmation = null) {
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (confirmation && !confirm(confirmation)) return;
    if (await submitChange(form, path, createBody($("input", form).value))) form.reset();
  };
}

export async function refreshVerification() {
  const { count, refusals, particular_labels: labels } = await getJson("credentials");
  $("#credential-count").textContent =
    `${formatCount(count, "credential")}, ${formatCount(refusals.length, "refused vehicle")}`;
  reconcileChildren($("#refusals"), refusals, (refusal) => refusal.verification_id, createRefusalCard);
  reconcileChildren($("#particular-labels"), labels, (label) => label, createParticularRow);
}

handleSubmit($("#erase-credential"), "credentials/erase", (credential) => ({ credential }), ERASE_CONFIRMATION);
handleSubmit($("#mark-label"), "mark", (label) => ({ label, particular: true }));
