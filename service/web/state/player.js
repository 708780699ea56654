// Seeking and playback by frame index. Frames are JPEGs from the API, because the browser's decoder does not
// report its frame index, applies its own rotation and scaling, and lacks many codecs.

import { buildVideoUrl, fetchBlob } from "../api/requests.js";
import { clamp } from "../geometry.js";
import { sleep } from "../time.js";

const DEFAULT_FPS = 25;
const DEFAULT_DURATION_SECONDS = 60;
const PREFETCH_MS = 200;
const STALL_THRESHOLD_MS = 600;
const READY_POLL_INTERVAL_MS = 30;
const CACHE_CAPACITY = 64;

export class Player {
  /** The requested frame. It differs from `displayed.frame` while its image loads. */
  frame = 0;
  /** The image on screen, as `{frame, bitmap}`. Boxes are drawn only for this frame. */
  displayed = null;
  speed = 1;
  /** False while `frameCount` is an estimate. */
  isFrameCountExact = false;
  onchange = () => {};
  #video;
  #getTime;
  #signal;
  /** A token that identifies the current playback, or null when paused. */
  #playback = null;
  #isSeeking = false;
  /** The latest JPEGs by frame. The HTTP cache is not used, because it would outlive the API key. */
  #cache = new Map();

  /** `getTime(frame)` returns a frame's time in seconds, or null if it is unknown. */
  constructor(video, getTime, signal) {
    this.#video = video;
    this.#getTime = getTime;
    this.#signal = signal;
    this.fps = video.fps || DEFAULT_FPS;
    this.frameCount = Math.ceil((video.duration || DEFAULT_DURATION_SECONDS) * this.fps);
    this.setFrameCount(video.frame_count);
    signal.addEventListener("abort", () => {
      this.#playback = null;
    });
  }

  get isPlaying() {
    return this.#playback !== null;
  }

  get isLoading() {
    return this.displayed?.frame !== this.frame;
  }

  get lastFrame() {
    return this.frameCount - 1;
  }

  /** Set the exact `frameCount`. Null is ignored. */
  setFrameCount(frameCount) {
    if (!frameCount) return;
    this.frameCount = frameCount;
    this.isFrameCountExact = true;
    this.frame = Math.min(this.frame, this.lastFrame);
  }

  /** Pause on `frame`. Of the seeks made while an image loads, only the latest is loaded next. */
  async seek(frame) {
    this.#playback = null;
    this.frame = clamp(Math.round(frame), 0, this.lastFrame);
    this.onchange();
    if (this.#isSeeking) return;
    this.#isSeeking = true;
    try {
      while (!this.isPlaying && this.isLoading) {
        const requestedFrame = this.frame;
        const jpeg = await this.#loadFrame(requestedFrame);
        const bitmap = jpeg && (await createImageBitmap(jpeg));
        if (bitmap && !this.isPlaying && this.isLoading) this.#displayFrame(requestedFrame, bitmap);
      }
    } finally {
      this.#isSeeking = false;
    }
  }

  pause() {
    this.seek(this.frame);
  }

  /** Pause or resume. On the last frame, playback restarts from frame 0. */
  togglePlayback() {
    if (this.isPlaying) this.pause();
    else this.play(this.frame < this.lastFrame ? this.frame : 0);
  }

  /** Play from `startFrame` in real time, dropping late frames. Wait while `isReady(frame)` is false. */
  async play(startFrame, isReady = () => true) {
    const playback = {};
    const isCurrent = () => this.#playback === playback;
    let frame = startFrame;
    let deadline = performance.now();
    let presentation = Promise.resolve();
    this.#playback = playback;
    this.onchange();
    try {
      while (isCurrent() && frame < this.frameCount) {
        while (isCurrent() && !isReady(frame)) await sleep(READY_POLL_INTERVAL_MS);
        const jpeg = await this.#loadFrame(frame);
        if (!jpeg) {
          frame = this.lastFrame;
          continue;
        }
        const hasStalled = performance.now() - deadline > STALL_THRESHOLD_MS;
        if (frame === startFrame || hasStalled) deadline = performance.now();
        presentation = this.#presentFrame(presentation, frame, createImageBitmap(jpeg), deadline, isCurrent);
        await sleep(deadline - PREFETCH_MS - performance.now());
        do {
          deadline += this.#getDurationMs(frame);
          frame++;
        } while (deadline < performance.now() && frame < this.lastFrame && isReady(frame + 1));
      }
      await presentation;
    } finally {
      if (isCurrent()) this.#playback = null;
      this.onchange();
    }
  }

  async #presentFrame(previousPresentation, frame, pendingBitmap, deadline, isCurrent) {
    const [bitmap] = await Promise.all([pendingBitmap, previousPresentation]);
    if (deadline > performance.now()) await sleep(deadline - performance.now());
    if (!isCurrent()) return bitmap.close();
    this.frame = frame;
    this.#displayFrame(frame, bitmap);
  }

  #displayFrame(frame, bitmap) {
    this.displayed?.bitmap.close();
    this.displayed = { frame, bitmap };
    this.onchange();
  }

  #getDurationMs(frame) {
    const startTime = this.#getTime(frame);
    const endTime = this.#getTime(frame + 1);
    const seconds = startTime === null || endTime === null ? 1 / this.fps : endTime - startTime;
    return (1000 * seconds) / this.speed;
  }

  /** Return the JPEG of `frame`, or null past the end of the video, and correct an estimated `frameCount`. */
  async #loadFrame(frame) {
    const jpeg = await this.#fetchJpeg(frame);
    if (!jpeg) await this.#bisectFrameCount(this.displayed?.frame ?? 0, frame);
    else if (!this.isFrameCountExact && frame === this.lastFrame) {
      if (await this.#fetchJpeg(frame + 1)) this.frameCount = Math.ceil(this.frameCount * 1.1);
      else this.setFrameCount(frame + 1);
    }
    return jpeg;
  }

  async #bisectFrameCount(existingFrame, missingFrame) {
    let low = existingFrame;
    let high = missingFrame;
    while (high - low > 1) {
      const middle = Math.floor((low + high) / 2);
      if (await this.#fetchJpeg(middle)) low = middle;
      else high = middle;
    }
    this.setFrameCount(high);
    this.onchange();
  }

  async #fetchJpeg(frame) {
    if (this.#cache.has(frame)) return this.#cache.get(frame);
    try {
      const jpeg = await fetchBlob(buildVideoUrl(this.#video.id, `/frames/${frame}`), this.#signal);
      this.#cache.set(frame, jpeg);
      if (this.#cache.size > CACHE_CAPACITY) this.#cache.delete(this.#cache.keys().next().value);
      return jpeg;
    } catch (error) {
      if (frame > 0 && ["frame_not_found", "video_truncated"].includes(error.code)) return null;
      throw error;
    }
  }
}
