// Loads images that need the token, which an <img> cannot send itself.

import { fetchApi } from "./api.js";

const failedImages = new Set();

async function loadImage(image) {
  try {
    const url = URL.createObjectURL(await fetchApi(image.dataset.path));
    image.onload = () => URL.revokeObjectURL(url);
    image.src = url;
  } catch (error) {
    if (error.status === 404) image.alt = error.message;
    else failedImages.add(image);
  }
}

const visibilityObserver = new IntersectionObserver((entries) => {
  for (const { target: image, isIntersecting } of entries) {
    if (!isIntersecting && image.isConnected) continue;
    visibilityObserver.unobserve(image);
    if (isIntersecting) loadImage(image);
  }
});

// Fetches `path` into `image` when it scrolls into view. A repeated call has no effect.
export function loadImageLazily(image, path) {
  if (image.dataset.path === path) return;
  image.dataset.path = path;
  visibilityObserver.observe(image);
}

// Loads the images whose request failed again. The poll loop calls it whenever the gate responds.
export function retryFailedImages() {
  for (const image of failedImages) visibilityObserver.observe(image);
  failedImages.clear();
}
