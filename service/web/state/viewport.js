// The zoom and pan of the frame. Screen coordinates are CSS pixels from the top-left corner of the canvas.

import { clamp, getCenter } from "../geometry.js";

const MARGIN = 12;
const MAX_ZOOM = 32;
const ZOOM_STEP = 1.5;

export class Viewport {
  /** 1 fits the whole frame. */
  zoom = 1;
  /** The size of the canvas. */
  size = { width: 1, height: 1 };
  onchange = () => {};
  #video;
  #center;

  constructor(video) {
    this.#video = video;
    this.#center = { x: video.width / 2, y: video.height / 2 };
  }

  /** Screen pixels per video pixel, as `{x, y}`. */
  get scale() {
    const { width, height, pixel_aspect: pixelAspect } = this.#video;
    const available = this.#availableSize;
    const scaleY = this.zoom * Math.min(available.width / (width * pixelAspect), available.height / height);
    return { x: scaleY * pixelAspect, y: scaleY };
  }

  /** The visible part of the frame, in video pixels. */
  get visibleBox() {
    const { scale } = this;
    const width = Math.min(this.#availableSize.width / scale.x, this.#video.width);
    const height = Math.min(this.#availableSize.height / scale.y, this.#video.height);
    const x = clamp(this.#center.x - width / 2, 0, this.#video.width - width);
    const y = clamp(this.#center.y - height / 2, 0, this.#video.height - height);
    return { x, y, width, height };
  }

  /** Convert a box or a point from video to screen coordinates. */
  toScreen({ x, y, width = 0, height = 0 }) {
    const { scale } = this;
    const center = getCenter(this.visibleBox);
    return {
      x: this.size.width / 2 + (x - center.x) * scale.x,
      y: this.size.height / 2 + (y - center.y) * scale.y,
      width: width * scale.x,
      height: height * scale.y,
    };
  }

  /** Convert a point from screen to video coordinates. */
  toVideo({ x, y }) {
    const { scale } = this;
    const center = getCenter(this.visibleBox);
    return {
      x: center.x + (x - this.size.width / 2) / scale.x,
      y: center.y + (y - this.size.height / 2) / scale.y,
    };
  }

  /** Multiply the zoom by `factor`, keeping the video point `pivot` fixed on the screen. */
  zoomBy(factor, pivot = getCenter(this.visibleBox)) {
    const center = getCenter(this.visibleBox);
    const oldZoom = this.zoom;
    this.zoom = clamp(oldZoom * factor, 1, MAX_ZOOM);
    const ratio = oldZoom / this.zoom;
    this.#setCenter({ x: pivot.x + (center.x - pivot.x) * ratio, y: pivot.y + (center.y - pivot.y) * ratio });
  }

  /** Zoom in by one step, centered on `box`. */
  zoomIn(box) {
    this.zoomBy(ZOOM_STEP, getCenter(box));
    this.revealPoint(getCenter(box));
  }

  zoomOut() {
    this.zoomBy(1 / ZOOM_STEP);
  }

  resetZoom() {
    this.zoomBy(1 / this.zoom);
  }

  /** Pan so that the frame follows a pointer that moved between two screen points. */
  pan(fromPoint, toPoint) {
    const { scale } = this;
    const center = getCenter(this.visibleBox);
    this.#setCenter({
      x: center.x - (toPoint.x - fromPoint.x) / scale.x,
      y: center.y - (toPoint.y - fromPoint.y) / scale.y,
    });
  }

  /** Center the video `point`, unless it is visible. */
  revealPoint(point) {
    const { x, y, width, height } = this.visibleBox;
    if (point.x < x || point.x > x + width || point.y < y || point.y > y + height) this.#setCenter(point);
  }

  #setCenter(point) {
    this.#center = point;
    this.onchange();
  }

  get #availableSize() {
    const { width, height } = this.size;
    return { width: Math.max(width - 2 * MARGIN, 1), height: Math.max(height - 2 * MARGIN, 1) };
  }
}
