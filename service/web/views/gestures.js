// Input on the frame canvas. The editing mode alone decides what a gesture does, for mouse, touch and keyboard.

import { showError } from "../dom.js";
import { clamp, createBox, getArea, getCenter, getDistance, hitTestEdges, moveEdges } from "../geometry.js";
import { PlanError } from "../state/validation.js";
import { getShortcutKey } from "./shortcuts.js";

/** How close a pointer must be to an edge to grab it, in CSS pixels. */
const EDGE_TOLERANCE = { mouse: 7, touch: 16 };
/** A shorter movement is a click, in CSS pixels. */
const DRAG_THRESHOLD = 4;
const LARGE_STEP = 10;
const DIRECTIONS = [
  { x: 0, y: -1 },
  { x: -1, y: 0 },
  { x: 0, y: 1 },
  { x: 1, y: 0 },
];
/** The keys for each of `DIRECTIONS`. */
const MOVE_KEYS = ["w", "a", "s", "d"];
const RESIZE_KEYS = ["i", "j", "k", "l"];

export class Gestures {
  #canvas;
  #workspace;
  /** The screen point of each pressed pointer, by its id. */
  #pointers = new Map();
  /** The screen point of a primary press that has not moved past `DRAG_THRESHOLD`. */
  #clickPoint = null;
  /** The drag in progress: its `start` in video pixels, its `box`, and the `original` box and `edges` it adjusts. */
  #drag = null;
  /** The keyboard's pointer, in video pixels. */
  #crosshair = null;
  #editContext;

  constructor(canvas, workspace, signal) {
    this.#canvas = canvas;
    this.#workspace = workspace;
    const listen = (type, handler) => canvas.addEventListener(type, handler, { signal, passive: false });
    listen("pointerdown", (event) => this.#handlePress(event));
    listen("pointermove", (event) => this.#handleMove(event));
    listen("pointerup", (event) => this.#handleRelease(event));
    listen("pointercancel", (event) => {
      this.#pointers.delete(event.pointerId);
      this.#cancelGesture();
    });
    // A swipe scrolls the page only if it neither edits, pans nor pinches.
    listen("touchstart", (event) => {
      if (this.#drag || workspace.viewport.zoom > 1 || event.touches.length > 1) event.preventDefault();
    });
    listen("contextmenu", (event) => event.preventDefault());
    listen("wheel", (event) => {
      event.preventDefault();
      const { viewport } = workspace;
      viewport.zoomBy(
        Math.exp(-clamp(event.deltaY, -100, 100) / 400),
        viewport.toVideo(this.#getPoint(event)),
      );
    });
    addEventListener("keydown", (event) => this.#handleKey(event), { signal });
  }

  /** The box that the drag in progress would give the selected target, if any. */
  get draggedBox() {
    return this.#drag?.box;
  }

  get crosshair() {
    return this.#workspace.editing.mode === "select" ? null : this.#crosshair;
  }

  /** Drop a drag whose mode, target or frame has changed since the last call, so that it cannot edit another. */
  dropStaleDrag() {
    const { editing, draft, player } = this.#workspace;
    const editContext = [editing.mode, draft.selectedTarget?.id, player.frame].join();
    if (editContext !== this.#editContext) this.#drag = null;
    this.#editContext = editContext;
  }

  #getPoint({ clientX, clientY }) {
    const { left, top } = this.#canvas.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  }

  /** Return `{index, box, edges}` for each box under the pointer of `event`, smallest first. */
  #hitTestBoxes(event) {
    const { displayedBoxes, viewport } = this.#workspace;
    const point = this.#getPoint(event);
    const tolerance = EDGE_TOLERANCE[event.pointerType] ?? EDGE_TOLERANCE.mouse;
    return displayedBoxes
      .map(({ index, box }) => ({
        index,
        box,
        edges: hitTestEdges(viewport.toScreen(box), point, tolerance),
      }))
      .filter(({ edges }) => edges !== null)
      .sort((first, second) => getArea(first.box) - getArea(second.box));
  }

  #hitTestSelectedBox(event) {
    return this.#hitTestBoxes(event).find(({ index }) => index === this.#workspace.draft.selectedIndex);
  }

  #getCursorStyle(event) {
    if (this.#workspace.editing.mode !== "select") return "crosshair";
    const hit = this.#hitTestSelectedBox(event);
    if (hit) return hit.edges ? `${hit.edges}-resize` : "move";
    return this.#hitTestBoxes(event).length ? "pointer" : "default";
  }

  #handlePress(event) {
    const { player, editing, viewport } = this.#workspace;
    if (!player.displayed) return;
    const point = this.#getPoint(event);
    this.#cancelGesture();
    this.#canvas.setPointerCapture(event.pointerId);
    this.#pointers.set(event.pointerId, point);
    if (this.#pointers.size > 1 || event.button !== 0) return;
    this.#clickPoint = point;
    const hit = editing.mode === "select" && this.#hitTestSelectedBox(event);
    if (hit) this.#startDrag({ start: viewport.toVideo(point), original: hit.box, edges: hit.edges });
    if (editing.mode === "draw") this.#startDrag({ start: viewport.toVideo(point) });
  }

  #handleMove(event) {
    const { viewport } = this.#workspace;
    const previousPoint = this.#pointers.get(event.pointerId);
    const point = this.#getPoint(event);
    if (!previousPoint) {
      this.#canvas.style.cursor = this.#getCursorStyle(event);
      return;
    }
    if (this.#clickPoint && getDistance(this.#clickPoint, point) < DRAG_THRESHOLD) return;
    this.#clickPoint = null;
    this.#pointers.set(event.pointerId, point);
    const otherPoint = [...this.#pointers.values()].find((other) => other !== point);
    if (this.#drag) this.#updateDrag(viewport.toVideo(point));
    else if (otherPoint) this.#pinchZoom(previousPoint, point, otherPoint);
    else viewport.pan(previousPoint, point);
  }

  #handleRelease(event) {
    const { editing, draft, viewport } = this.#workspace;
    this.#pointers.delete(event.pointerId);
    if (this.#clickPoint && editing.mode === "select")
      draft.selectTarget(this.#hitTestBoxes(event)[0]?.index);
    if (this.#clickPoint && editing.mode === "click")
      this.#addPoint(viewport.toVideo(this.#clickPoint), event);
    this.#clickPoint = null;
    this.#commitDrag();
  }

  #handleKey(event) {
    const { editing } = this.#workspace;
    const key = getShortcutKey(event);
    const step = event.shiftKey ? LARGE_STEP : 1;
    const direction = DIRECTIONS[Math.max(MOVE_KEYS.indexOf(key), RESIZE_KEYS.indexOf(key))];
    const offset = direction && { x: direction.x * step, y: direction.y * step };
    if (key === "escape") {
      this.#cancelGesture();
      this.#workspace.segmentation.clearPoints();
    } else if (editing.mode === "select") {
      if (offset) editing.nudgeBox(MOVE_KEYS.includes(key) ? "" : "se", offset);
    } else if (MOVE_KEYS.includes(key)) this.#moveCrosshair(offset);
    else if (key === "enter" && event.target === this.#canvas) this.#pressCrosshair(event);
  }

  #moveCrosshair(offset) {
    const { viewport } = this.#workspace;
    const center = getCenter(viewport.visibleBox);
    const { x, y } = this.#crosshair ?? { x: Math.round(center.x), y: Math.round(center.y) };
    this.#crosshair = { x: x + offset.x, y: y + offset.y };
    this.#canvas.focus({ preventScroll: true });
    viewport.revealPoint(this.#crosshair);
    if (this.#drag) this.#updateDrag(this.#crosshair);
    this.#workspace.onchange();
  }

  /** In Draw mode, the first press sets one corner of the box, and the second sets the opposite corner. */
  #pressCrosshair(event) {
    if (!this.#workspace.player.displayed) return;
    this.dropStaleDrag();
    this.#moveCrosshair({ x: 0, y: 0 });
    if (this.#workspace.editing.mode === "click") this.#addPoint(this.#crosshair, event);
    else if (this.#drag) this.#commitDrag();
    else this.#startDrag({ start: this.#crosshair });
  }

  #addPoint(point, { shiftKey }) {
    const { player, segmentation } = this.#workspace;
    player.seek(player.displayed.frame);
    segmentation.addPoint(point, shiftKey);
  }

  #pinchZoom(previousPoint, point, pivotPoint) {
    const { viewport } = this.#workspace;
    const getSpread = (other) => Math.max(getDistance(other, pivotPoint), 1);
    viewport.zoomBy(getSpread(point) / getSpread(previousPoint), viewport.toVideo(pivotPoint));
  }

  /** Pause on the displayed frame, which is the one that the user is aiming at, and start `drag`. */
  #startDrag(drag) {
    const { player } = this.#workspace;
    player.seek(player.displayed.frame);
    this.dropStaleDrag();
    this.#drag = drag;
  }

  #updateDrag(point) {
    const { start, original, edges } = this.#drag;
    const offset = { x: point.x - start.x, y: point.y - start.y };
    this.#drag.box = original ? moveEdges(original, edges, offset) : createBox(start, point);
    this.#workspace.onchange();
  }

  #commitDrag() {
    this.dropStaleDrag();
    const error = this.draggedBox && this.#workspace.editing.setBox(this.draggedBox);
    if (error) showError(new PlanError(error));
    this.#drag = null;
    this.#workspace.onchange();
  }

  #cancelGesture() {
    this.#drag = null;
    this.#clickPoint = null;
    this.#crosshair = null;
    this.#workspace.onchange();
  }
}
