// Suppresses the second click of a double tap.

const DOUBLE_TAP_INTERVAL_MS = 800;
const DOUBLE_TAP_RADIUS_PX = 40;
let lastClick = null;

// A capturing click listener. It matches by position, not by target: the first tap can remove its row
// or swap its button, which puts another control under the finger.
export function suppressDoubleTap(click) {
  const isRepeat =
    lastClick &&
    click.timeStamp - lastClick.timeStamp < DOUBLE_TAP_INTERVAL_MS &&
    Math.hypot(click.clientX - lastClick.clientX, click.clientY - lastClick.clientY) < DOUBLE_TAP_RADIUS_PX;
  if (isRepeat) {
    click.preventDefault();
    click.stopPropagation();
  } else if (click.target.closest("button, svg, #toast") && !click.target.closest("#pager")) {
    lastClick = click;
  }
}
