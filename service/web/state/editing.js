// The editing mode and the edit commands. Every command applies to the selected target on the current frame.

import { getCenter, moveEdges } from "../geometry.js";
import { containsFrame, findFreeRange, findKeyframe, getAbsentRanges, getBoxKeyframes } from "./keyframes.js";
import { findBoxError } from "./validation.js";

export class Editing {
  /** "select" adjusts the selected target's box, "draw" replaces it, and "click" derives it from points. */
  mode = "draw";
  #workspace;

  constructor(workspace) {
    this.#workspace = workspace;
  }

  setMode(mode) {
    this.mode = mode;
    this.#workspace.segmentation.clearPoints();
  }

  /** The box that a keyboard edit starts from: the current one, the last one drawn, or one centered in view. */
  get initialBox() {
    const { draft, viewport } = this.#workspace;
    const target = draft.selectedTarget;
    const box = this.#workspace.getRow(target)?.box ?? getBoxKeyframes(target).at(-1)?.box;
    if (box) return box;
    const center = getCenter(viewport.visibleBox);
    const side = Math.max(Math.round(viewport.visibleBox.height / 5), 2);
    return {
      x: Math.round(center.x - side / 2),
      y: Math.round(center.y - side / 2),
      width: side,
      height: side,
    };
  }

  /** Add a target without a box, and switch to a mode that gives it one. */
  addTarget() {
    const { draft, player } = this.#workspace;
    player.pause();
    draft.addTarget();
    this.#workspace.segmentation.clearPoints();
    if (this.mode === "select") this.setMode("draw");
  }

  /** Set `box` as a keyframe, or return why it is invalid. If there is no target, this adds the first. */
  setBox(box, mergeKey) {
    const { draft, player, video } = this.#workspace;
    const error = findBoxError(box, video);
    if (error) return error;
    player.pause();
    const keyframe = { frame: player.frame, box };
    if (draft.selectedTarget) draft.setKeyframe(draft.selectedTarget.id, keyframe, { mergeKey });
    else draft.addTarget(keyframe);
  }

  /** Move the `edges` of the current box by `offset`, as `moveEdges` does. Repeats form one undo step. */
  nudgeBox(edges, offset) {
    const box = this.#workspace.getRow(this.#workspace.draft.selectedTarget)?.box;
    if (box) this.setBox(moveEdges(box, edges, offset), "nudge");
  }

  /** The "not here" range that is the last keyframe at or before the current frame, if any. */
  get precedingAbsentRange() {
    const { draft, player } = this.#workspace;
    const latest = draft.selectedTarget?.keyframes.findLast(({ frame }) => frame <= player.frame);
    return getAbsentRanges(draft.selectedTarget, player.lastFrame).find(
      ({ start }) => start === latest?.frame,
    );
  }

  /** The "not here" range that contains the current frame, if any. */
  get currentAbsentRange() {
    const range = this.precedingAbsentRange;
    return range && containsFrame(range, this.#workspace.player.frame) ? range : undefined;
  }

  /**
   * The range that `toggleNotHere` would mark or unmark. It marks the current span up to the neighboring
   * keyframes, or else the current frame. Null on a box keyframe, which it never replaces.
   */
  get notHereRange() {
    const { draft, player, review } = this.#workspace;
    const target = draft.selectedTarget;
    if (!target || findKeyframe(target, player.frame)?.box) return null;
    if (this.currentAbsentRange) return this.currentAbsentRange;
    const span = review.currentSpan ?? { start: player.frame, end: player.frame };
    const free = findFreeRange(target.keyframes, player.frame);
    return { start: Math.max(span.start, free.start), end: Math.min(span.end, free.end) };
  }

  toggleNotHere() {
    const { draft, player } = this.#workspace;
    const range = this.notHereRange;
    if (!range) return;
    player.pause();
    if (this.currentAbsentRange) draft.removeKeyframe(range.start);
    else draft.setKeyframe(draft.selectedTarget.id, { frame: range.start, box: null, end_frame: range.end });
  }

  /** Remove the box keyframe on the current frame, or the "not here" that contains it. */
  removeKeyframe() {
    const { draft, player } = this.#workspace;
    this.#workspace.segmentation.clearPoints();
    draft.removeKeyframe(this.currentAbsentRange?.start ?? player.frame);
  }

  undo() {
    this.#workspace.segmentation.clearPoints();
    this.#workspace.goTo(this.#workspace.draft.undo());
  }

  redo() {
    this.#workspace.segmentation.clearPoints();
    this.#workspace.goTo(this.#workspace.draft.redo());
  }
}
