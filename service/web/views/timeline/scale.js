// The timeline's mapping between frames and x coordinates, in CSS pixels from its left edge.

import { clamp } from "../../geometry.js";

/** The left margin holds the names of the lanes, and the right margin holds their scrollbar. */
export const LEFT_MARGIN = 72;
const RIGHT_MARGIN = 14;
const MIN_VISIBLE_FRAMES = 20;

export class TimeScale {
  /** The frame at the left edge, which may be fractional. */
  firstFrame = 0;
  /** The width of the plot area. */
  width = 1;
  #lastFrame = 1;
  #zoom = 1;

  /** The number of frames between the left and right edges. */
  get frameSpan() {
    return this.#lastFrame / this.#zoom;
  }

  get framesPerPixel() {
    return this.frameSpan / this.width;
  }

  /** Set the timeline's total `width` and the video's `lastFrame`. */
  resize(width, lastFrame) {
    this.width = Math.max(width - LEFT_MARGIN - RIGHT_MARGIN, 1);
    this.#lastFrame = Math.max(lastFrame, 1);
    this.scrollTo(this.firstFrame);
  }

  toX(frame) {
    return LEFT_MARGIN + (frame - this.firstFrame) / this.framesPerPixel;
  }

  toFrame(x) {
    return this.firstFrame + (x - LEFT_MARGIN) * this.framesPerPixel;
  }

  scrollTo(firstFrame) {
    this.firstFrame = clamp(firstFrame, 0, this.#lastFrame - this.frameSpan);
  }

  /** Center `frame`, unless it is visible. */
  revealFrame(frame) {
    if (frame < this.firstFrame || frame > this.firstFrame + this.frameSpan)
      this.scrollTo(frame - this.frameSpan / 2);
  }

  /** Multiply the zoom by `factor`, keeping the frame at `pivotX` fixed. */
  zoomBy(factor, pivotX) {
    const pivotFrame = this.toFrame(pivotX);
    this.#zoom = clamp(this.#zoom * factor, 1, Math.max(this.#lastFrame / MIN_VISIBLE_FRAMES, 1));
    this.scrollTo(pivotFrame - (pivotX - LEFT_MARGIN) * this.framesPerPixel);
  }

  /** Return the visible frames as `{start, end}` ranges of at least one pixel, which bounds the cost of drawing. */
  listColumns() {
    const length = Math.ceil(this.framesPerPixel);
    const columns = [];
    const firstStart = Math.floor(this.firstFrame / length) * length;
    for (let start = firstStart; start <= this.firstFrame + this.frameSpan; start += length)
      columns.push({ start, end: start + length - 1 });
    return columns;
  }
}
