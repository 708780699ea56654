// DOM helpers. Text is only added as text nodes, so names and labels cannot become markup.

export const getById = (id) => document.getElementById(id);
export const getCssValue = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
export const cloneTemplate = (id) => getById(id).content.firstElementChild.cloneNode(true);

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function createTextButton(content, onclick) {
  return createElement("button", { type: "button", className: "borderless", onclick }, content);
}

/** Create a button with a close icon. `name` is its accessible name and its tooltip. */
export function createRemoveButton(name, onclick) {
  const button = createTextButton(cloneTemplate("close-icon"), onclick);
  return Object.assign(button, { className: "borderless square", ariaLabel: name, title: name });
}

/** Set the text of `element` only if it differs, so that screen readers do not repeat it. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Like `setText`, for an API message: each part of `message` between backticks becomes a code element. */
export function setMessage(element, message) {
  const parts = message.split(/`([^`]+)`/);
  if (element.textContent === parts.join("")) return;
  element.replaceChildren(
    ...parts.map((part, index) => (index % 2 ? createElement("code", {}, part) : part)),
  );
}

/** Show a job's `status` in the element `badge`. */
export function setStatus(badge, status) {
  badge.className = `status ${status}`;
  setText(badge, status[0].toUpperCase() + status.slice(1));
}

/** Show `fraction`, from 0 to 1, in a progress element. Any other value makes it indeterminate. */
export function setProgress(progressBar, fraction) {
  if (Number.isFinite(fraction)) progressBar.value = fraction;
  else progressBar.removeAttribute("value");
}

/** The input that the user is typing in. */
let dirtyInput = null;

/** Let `setValue` overwrite the input that the user was typing in. */
export function endTyping() {
  dirtyInput = null;
}

addEventListener("focusout", endTyping, true);
addEventListener(
  "input",
  (event) => {
    dirtyInput = event.target;
  },
  true,
);

/** Set the value of `input`, unless the user is typing in it. */
export function setValue(input, value) {
  if (input === dirtyInput || input.value === String(value)) return;
  input.value = value;
  // Assigning a value clears the selection, so the next keystroke would append to it.
  if (input === document.activeElement) input.select?.();
}

const keyByElement = new WeakMap();

/**
 * Give `list` one child, `createChild(item)`, for each of `items`. A child whose `getKey(item)` is unchanged is
 * reused and keeps its focus. If the focused child is removed, a neighbor or `fallbackFocus` gets the focus.
 */
export function syncList(list, items, getKey, createChild, fallbackFocus) {
  const oldChildren = [...list.children];
  const focusedIndex = oldChildren.findIndex((child) => child.contains(document.activeElement));
  const childByKey = new Map(oldChildren.map((child) => [keyByElement.get(child), child]));
  const children = items.map((item) => {
    const child = childByKey.get(getKey(item)) ?? createChild(item);
    keyByElement.set(child, getKey(item));
    return child;
  });
  const retained = new Set(children);
  for (const child of oldChildren) if (!retained.has(child)) child.remove();
  let next = list.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else list.insertBefore(child, next);
  }
  if (focusedIndex < 0 || list.contains(document.activeElement)) return;
  const neighbor = children[focusedIndex] ?? children.at(-1);
  (neighbor?.querySelector("button:last-of-type") ?? fallbackFocus)?.focus({ preventScroll: true });
}

/** Scroll only `list` to `item`. On a narrow screen, scrollIntoView would scroll the frame out of view. */
export function scrollToItem(list, item) {
  const { top, bottom } = item.getBoundingClientRect();
  const listBounds = list.getBoundingClientRect();
  list.scrollTop += Math.min(top - listBounds.top, Math.max(bottom - listBounds.bottom, 0));
}

/** Return a function that reports whether its arguments differ from those of its previous call. */
export function createChangeDetector() {
  let previous = null;
  return function hasChanged(...values) {
    const changed = !previous || values.some((value, index) => value !== previous[index]);
    previous = values;
    return changed;
  };
}

/** Show the message of `error` in the alert. A rejected key opens the key prompt instead. */
export function showError(error) {
  if (error.name === "AbortError" || error.code === "unauthorized") return;
  getById("alert").hidden = false;
  setMessage(getById("alert").firstElementChild, error.message);
}

export function clearError() {
  getById("alert").hidden = true;
}

/** Show `dialog` with the notices inside it, and return the value of the button that closes it. */
export async function showDialog(dialog) {
  const notices = getById("notices");
  dialog.returnValue = "";
  dialog.showModal();
  dialog.prepend(notices);
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  if (dialog.contains(notices) && !dialog.open) restoreNotices();
  return dialog.returnValue;
}

/** Move the notices from a dialog back to the page. */
export function restoreNotices() {
  getById("top-bar").after(getById("notices"));
}

/** Size `canvas` in device pixels, clear it, and return a context that draws in CSS pixels. */
export function resetCanvas(canvas) {
  const width = Math.round(canvas.clientWidth * devicePixelRatio);
  const height = Math.round(canvas.clientHeight * devicePixelRatio);
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}
