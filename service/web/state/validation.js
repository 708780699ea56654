// Client-side validation. Its messages name the target and the control, where the API's would name JSON fields.

import { measureIntersection } from "../geometry.js";
import { formatFrames, getTargetName } from "../labels.js";
import { findFreeRange, getBoxKeyframes } from "./keyframes.js";

/** The API's minimum for each side of the part of a box that is inside the frame, in pixels. */
const MIN_SIDE = 2;
/** A box may extend past the border, up to this multiple of the frame's width and height. */
const MAX_SIDE_RATIO = 2;

/** An invalid plan or edit. `index` and `frame`, which are optional, locate the target and the keyframe. */
export class PlanError extends Error {
  constructor(message, { index, frame } = {}) {
    super(message);
    Object.assign(this, { index, frame });
  }
}

/** Return why `box` is invalid in `video`, or undefined if it is valid. */
export function findBoxError(box, { width, height }) {
  const inside = measureIntersection(box, { x: 0, y: 0, width, height });
  const maxWidth = MAX_SIDE_RATIO * width;
  const maxHeight = MAX_SIDE_RATIO * height;
  if (Math.min(inside.width, inside.height) < MIN_SIDE)
    return `A box needs at least ${MIN_SIDE} × ${MIN_SIDE} pixels inside the ${width} × ${height} frame.`;
  if (box.width > maxWidth || box.height > maxHeight)
    return `A box can be at most ${maxWidth} × ${maxHeight} pixels on a ${width} × ${height} frame.`;
}

/** Return why `range` cannot replace the "not here" of `target` that starts on `replacedFrame`, or undefined. */
export function findRangeError({ start, end }, target, replacedFrame, lastFrame) {
  const others = target.keyframes.filter(({ frame }) => frame !== replacedFrame);
  const free = findFreeRange(others, replacedFrame);
  const allowed = { start: free.start, end: Math.min(free.end, lastFrame) };
  if (!Number.isInteger(start) || !Number.isInteger(end)) return "“Not here” needs two frame numbers.";
  if (end < start) return `“Not here” cannot end on frame ${end}, before its start on frame ${start}.`;
  if (start < allowed.start || end > allowed.end)
    return `“Not here” must stay within ${formatFrames(allowed)}.`;
}

/** Throw a `PlanError` for the first reason why `plan` cannot be tracked on `video`. */
export function checkPlan({ targets, direction, start_frame: start, end_frame: end }, video) {
  if (!targets.length) throw new PlanError("There is no target. Draw a box around one.");
  if (end !== null && end < start) throw new PlanError(`To frame (${end}) is before From frame (${start}).`);
  const lastFrame = Math.min(end ?? Infinity, (video.frame_count ?? Infinity) - 1);
  for (const [index, target] of targets.entries()) {
    const createError = (text, frame) =>
      new PlanError(`${getTargetName(target, index)} ${text}`, { index, frame });
    const boxKeyframes = getBoxKeyframes(target);
    if (!boxKeyframes.length) throw createError("has no box. Draw one, or remove the target.");
    for (const keyframe of target.keyframes) {
      const { frame } = keyframe;
      const endFrame = keyframe.end_frame ?? frame;
      if (frame < start)
        throw createError(`is marked on frame ${frame}, before From frame (${start}).`, frame);
      if (endFrame > (end ?? Infinity))
        throw createError(`is marked on frame ${endFrame}, after To frame (${end}).`, endFrame);
    }
    const finalFrame = { backward: start, forward: lastFrame }[target.direction ?? direction];
    if (start < lastFrame && boxKeyframes.every(({ frame }) => frame === finalFrame))
      throw createError(
        `has its only box on frame ${finalFrame}, where ${direction} tracking ends.`,
        finalFrame,
      );
  }
}
