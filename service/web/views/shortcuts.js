// The editor's keyboard shortcuts, which index.html lists. gestures.js handles the keys that act as a pointer.

import { endTyping, getById } from "../dom.js";

const TEXT_INPUTS = "input:not([type=radio], [type=checkbox])";
const LARGE_FRAME_STEP = 10;

const isDialogOpen = () => Boolean(document.querySelector("dialog[open]"));
const focusCanvas = () => getById("frame-canvas").focus({ preventScroll: true });

export function listenForShortcuts(workspace, signal) {
  const handleKey = (event) => {
    const action = !isDialogOpen() && findAction(workspace, event);
    if (!action) return;
    event.preventDefault();
    action();
  };
  addEventListener("keydown", handleKey, { signal });

  // After a pointer click, Space should toggle playback, not activate the same control again.
  const handleClick = ({ target, detail: clickCount }) => {
    if (clickCount && target.closest("button, summary, .choice label, [type=radio]") && !isDialogOpen())
      focusCanvas();
  };
  getById("editor").addEventListener("click", handleClick, { signal });
}

/** Return the lowercase key of a keydown `event`, or null if a dialog, a control or the browser should handle it. */
export function getShortcutKey(event) {
  const { target } = event;
  const key = normalizeKey(event);
  // Some layouts type brackets with AltGr or Option.
  const hasModifier = hasCommandModifier(event) || (event.altKey && !["[", "]"].includes(key));
  if (isDialogOpen() || hasModifier || target.matches(TEXT_INPUTS)) return null;
  if (key === " " && target.matches("button, input, summary")) return null;
  if (key.startsWith("arrow") && target.matches("input")) return null;
  if (["arrowup", "arrowdown"].includes(key) && target.matches("select")) return null;
  return key;
}

/** On a non-Latin layout, a letter is identified by its physical key. */
function normalizeKey({ key, code }) {
  return (/^[ -~]/.test(key) ? key : code.replace("Key", "")).toLowerCase();
}

function hasCommandModifier(event) {
  return (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
}

function findAction(workspace, event) {
  const key = normalizeKey(event);
  if (hasCommandModifier(event)) return findHistoryAction(workspace, key, event.shiftKey);
  if (event.target.matches(TEXT_INPUTS)) return ["escape", "enter"].includes(key) && focusCanvas;
  return getShortcutKey(event) && findEditorAction(workspace, key, event);
}

/** This also applies in a text input, where the browser's undo would cover only that input. */
function findHistoryAction({ editing }, key, shiftKey) {
  if (key !== "z" && key !== "y") return null;
  return () => {
    endTyping();
    if (key === "y" || shiftKey) editing.redo();
    else editing.undo();
  };
}

function findEditorAction(workspace, key, { shiftKey, repeat }) {
  const { player, draft, editing, viewport, review } = workspace;
  if (/^[1-9]$/.test(key)) return () => draft.selectTarget(Number(key) - 1);
  const frameStep = shiftKey ? LARGE_FRAME_STEP : 1;
  const ignoreRepeat = (action) => () => repeat || action();
  return {
    " ": ignoreRepeat(() => player.togglePlayback()),
    arrowleft: () => player.seek(player.frame - frameStep),
    arrowright: () => player.seek(player.frame + frameStep),
    arrowup: () => draft.selectTarget(draft.selectedIndex - 1),
    arrowdown: () => draft.selectTarget(draft.selectedIndex + 1),
    home: () => player.seek(0),
    end: () => player.seek(Infinity),
    "[": () => workspace.goTo(listMarkerFrames(workspace).findLast((frame) => frame < player.frame)),
    "]": () => workspace.goTo(listMarkerFrames(workspace).find((frame) => frame > player.frame)),
    r: () => (shiftKey ? review.visitPrevious() : review.visitNext()),
    v: () => editing.setMode("select"),
    b: () => editing.setMode("draw"),
    c: () => editing.setMode("click"),
    n: ignoreRepeat(() => editing.addTarget()),
    e: () => {
      getById("box").elements.x.focus();
      getById("box").elements.x.select();
    },
    x: ignoreRepeat(() => editing.toggleNotHere()),
    delete: () => editing.removeKeyframe(),
    backspace: () => editing.removeKeyframe(),
    "+": () => viewport.zoomIn(editing.initialBox),
    "=": () => viewport.zoomIn(editing.initialBox),
    "-": () => viewport.zoomOut(),
    0: () => viewport.resetZoom(),
    t: ignoreRepeat(() => getById("track").click()),
    "?": () => getById("show-shortcuts").click(),
  }[key];
}

/** Return the frames on which the selected target's keyframes and spans start, in order. */
function listMarkerFrames({ draft, review }) {
  const keyframeFrames = draft.selectedTarget?.keyframes.map(({ frame }) => frame) ?? [];
  const spanFrames = review.getTargetSpans(draft.selectedIndex).map(({ start }) => start);
  return [...keyframeFrames, ...spanFrames].sort((first, second) => first - second);
}
