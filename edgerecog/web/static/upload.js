// The form that enrolls uploaded photos.

import { NetworkError, createResponseError, createUndoAction, formatAuthorization, requestRefresh } from "./api.js";
import { $ } from "./dom.js";
import { showError, showToast } from "./toast.js";

// The server's limits. The size limit leaves room for the multipart encoding.
const MAX_UPLOAD_PHOTOS = 200;
const MAX_PHOTO_MEGABYTES = 30;
const STALL_TIMEOUT_MS = 60_000;

const isTooLarge = (photo) => photo.size > MAX_PHOTO_MEGABYTES * 2 ** 20;

// Posts `fields` as a form, and resolves to the decoded response. Unlike fetch, XMLHttpRequest reports the
// fraction that it has sent, which is passed to `onProgress`.
function postForm(fields, onProgress) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  const request = new XMLHttpRequest();
  let stallTimer;
  const restartStallTimer = () => {
    clearTimeout(stallTimer);
    stallTimer = setTimeout(() => request.abort(), STALL_TIMEOUT_MS);
  };
  return new Promise((resolve, reject) => {
    request.upload.onprogress = ({ loaded, total }) => {
      restartStallTimer();
      onProgress(total ? loaded / total : 0);
    };
    request.onloadend = () => {
      clearTimeout(stallTimer);
      if (request.status === 200) resolve(JSON.parse(request.responseText));
      else reject(request.status ? createResponseError(request.status, request.responseText) : new NetworkError());
    };
    request.open("POST", "api/upload");
    request.setRequestHeader("Authorization", formatAuthorization());
    restartStallTimer();
    request.send(body);
  });
}

// Sends each photo in a request of its own, then enrolls them all as one change, and resolves to that change.
// Appends to `skipReasons`. Resolves to null if no photo is usable.
async function sendPhotos(label, photos, skipReasons) {
  const upload = { label, upload_id: crypto.getRandomValues(new Uint32Array(4)).join("-"), previous_count: 0 };
  for (const [index, photo] of photos.entries()) {
    const showProgress = (fraction) =>
      showToast(`uploading photo ${index + 1} of ${photos.length}…`, { progress: (index + fraction) / photos.length });
    showProgress(0);
    const { skipped } = await postForm({ ...upload, photos: photo, is_partial: 1 }, showProgress);
    skipReasons.push(...skipped);
    upload.previous_count += 1 - skipped.length;
  }
  return upload.previous_count ? postForm(upload, () => {}) : null;
}

async function uploadPhotos(form) {
  const fields = new FormData(form);
  const photos = fields.getAll("photos");
  const skipReasons = photos.filter(isTooLarge).map(({ name }) => `${name}: over the limit of ${MAX_PHOTO_MEGABYTES} MB`);
  form.inert = true;
  try {
    if (photos.length > MAX_UPLOAD_PHOTOS) throw new Error(`choose at most ${MAX_UPLOAD_PHOTOS} photos, not ${photos.length}`);
    const change = await sendPhotos(fields.get("label"), photos.filter((photo) => !isTooLarge(photo)), skipReasons);
    const message = [change?.done ?? "nothing was taught", ...skipReasons.map((reason) => `Skipped ${reason}`)].join("\n");
    if (!change) throw new Error(message);
    form.reset();
    showToast(message, { undo: createUndoAction(change), isPersistent: skipReasons.length > 0 });
  } catch (error) {
    // This message stays after a reconnection, because the photos must still be sent again.
    showError(error instanceof NetworkError ? new Error("the upload was cut off; tap Upload to send it again") : error, form);
  } finally {
    form.inert = false;
    requestRefresh();
  }
}

$("#upload").onsubmit = (event) => {
  event.preventDefault();
  uploadPhotos($("#upload"));
};
