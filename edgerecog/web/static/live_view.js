// The Aim tab: the live view and the lane editor.

import { getJson, submitChange } from "./api.js";
import { $, setListItems } from "./dom.js";
import { clearError } from "./toast.js";

const GOOD_VIEW_MESSAGE = "A good view of this vehicle.";
const NO_FRAME_MESSAGE = "No live picture from the camera.";
const MIN_LANE_CORNERS = 3;
const EDGE_SNAP_FRACTION = 0.03;
// Corners are [x, y] fractions of the image size.
let savedCorners = null; // Null for the whole image.
let draftCorners = null; // Null unless the user is drawing.
let isLaneReadOnly = false;

function createPolygon(corners, className) {
  const polygon = document.createElementNS($("svg").namespaceURI, "polygon");
  polygon.setAttribute("points", corners.join(" "));
  polygon.setAttribute("class", className);
  return polygon;
}

function getLaneHint() {
  if (isLaneReadOnly) return "The settings file names the lane. Remove “lane” from it to draw one here.";
  if (draftCorners) return "Tap the corners of the area that plates pass through, going round.";
  return "Only plates inside the lane count. Draw one to leave out a road or parked cars.";
}

function renderLane() {
  const isDrawing = draftCorners !== null;
  const corners = draftCorners ?? savedCorners ?? [];
  const markers = (draftCorners ?? []).map((corner) => createPolygon([corner, corner], "corner"));
  $("#lane").replaceChildren(createPolygon(corners, "lane"), ...markers);
  $("#preview").classList.toggle("drawing", isDrawing);
  $("#draw-lane").hidden = isDrawing || isLaneReadOnly;
  $("#clear-lane").hidden = isDrawing || isLaneReadOnly || !savedCorners;
  $("#restore-lane").hidden = isDrawing || isLaneReadOnly || Boolean(savedCorners) || !localStorage.clearedLane;
  for (const selector of ["#save-lane", "#remove-corner", "#cancel-lane"]) $(selector).hidden = !isDrawing;
  $("#save-lane").disabled = corners.length < MIN_LANE_CORNERS;
  $("#lane-hint").textContent = getLaneHint();
}

function setDraftCorners(corners) {
  draftCorners = corners;
  clearError((_, source) => source === $("#save-lane"));
  renderLane();
}

function renderPreview(preview) {
  const warnings = preview?.advice ?? [NO_FRAME_MESSAGE];
  $("#preview").classList.toggle("stale", !preview);
  $("#warnings").classList.toggle("good", !warnings.length);
  setListItems($("#warnings"), warnings.length ? warnings : [GOOD_VIEW_MESSAGE]);
  if (!preview) {
    $("#outlines").replaceChildren();
    return;
  }
  Object.assign($("#live"), { src: preview.picture, hidden: false });
  const outlines = preview.vehicles.flatMap((vehicle) =>
    ["anchor", "crop"].map((part) => createPolygon(vehicle[part], vehicle.in_lane ? part : `${part} outside`)),
  );
  $("#outlines").replaceChildren(...outlines);
}

// Fetches and renders the latest preview and the saved lane.
export async function refreshLiveView() {
  const response = await getJson("view").catch((error) => {
    renderPreview(null);
    throw error;
  });
  savedCorners = response.lane;
  isLaneReadOnly = response.fixed;
  renderLane();
  renderPreview(response.view);
}

// A touch cannot hit the exact image border, where most lanes begin.
function snapToEdge(fraction) {
  if (fraction < EDGE_SNAP_FRACTION) return 0;
  if (fraction > 1 - EDGE_SNAP_FRACTION) return 1;
  return Number(fraction.toFixed(3));
}

function restoreLane(button) {
  submitChange(button, "lane", { lane: JSON.parse(localStorage.clearedLane) });
}

addEventListener("disconnected", () => renderPreview(null));
$("svg").onclick = (click) => {
  if (!draftCorners) return;
  const { left, top, width, height } = $("svg").getBoundingClientRect();
  const corner = [(click.clientX - left) / width, (click.clientY - top) / height].map(snapToEdge);
  setDraftCorners([...draftCorners, corner]);
};
$("#draw-lane").onclick = () => setDraftCorners([]);
$("#remove-corner").onclick = () => setDraftCorners(draftCorners.slice(0, -1));
$("#cancel-lane").onclick = () => setDraftCorners(null);
$("#clear-lane").onclick = () => {
  localStorage.clearedLane = JSON.stringify(savedCorners);
  submitChange($("#clear-lane"), "lane", { lane: null }, restoreLane);
};
$("#restore-lane").onclick = () => restoreLane($("#restore-lane"));
$("#save-lane").onclick = async () => {
  const previousCorners = savedCorners;
  const undo = (button) => submitChange(button, "lane", { lane: previousCorners });
  const isSaved = await submitChange($("#save-lane"), "lane", { lane: draftCorners }, undo);
  if (isSaved) setDraftCorners(null);
};
renderLane();
