// DOM helpers. Data from the server is always inserted as text, never as markup.

export const $ = (selector, root = document) => root.querySelector(selector);
export const cloneTemplate = (id) => $(`template#${id}`).content.firstElementChild.cloneNode(true);

// Gives `list` one item for each of `lines`. An unchanged list is not touched.
export function setListItems(list, lines) {
  const currentLines = [...list.children].map((item) => item.textContent);
  if (currentLines.join() === lines.join()) return;
  list.replaceChildren(...lines.map((line) => Object.assign(document.createElement("li"), { textContent: line })));
}

// Makes the children of `parent` match `items`, by key. Existing elements are reused, so that typed
// input is preserved, and are not reordered while one of them has the focus.
export function reconcileChildren(parent, items, getKey, createElement, updateElement = () => {}) {
  const keys = items.map((item) => String(getKey(item)));
  const elementByKey = new Map([...parent.children].map((element) => [element.dataset.key, element]));
  for (const [key, element] of elementByKey) {
    if (!keys.includes(key)) element.remove();
  }
  const hasFocus = parent.contains(document.activeElement);
  items.forEach((item, index) => {
    const element = elementByKey.get(keys[index]) ?? createElement(item);
    element.dataset.key = keys[index];
    updateElement(element, item);
    const keepsPosition = parent.children[index] === element || (hasFocus && element.isConnected);
    if (!keepsPosition) parent.insertBefore(element, parent.children[index] ?? null);
  });
}

// Returns whether a text field inside `container` has the focus.
export function isTypingIn(container) {
  return container.contains(document.activeElement) && document.activeElement.matches("input:not([type])");
}

// Returns, for example, "1 picture" or "1,200 pictures".
export const formatCount = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
