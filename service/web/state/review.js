// Navigation through the spans that need review: all kinds and all targets, in frame order.

import { containsFrame } from "./keyframes.js";

export class Review {
  #workspace;
  /** The result's spans when the user last visited one. A new result starts a new review. */
  #visitedSpans = null;
  /** A long job has thousands of spans, and playback reads them on every frame. */
  #cache = {};

  constructor(workspace) {
    this.#workspace = workspace;
  }

  /** Whether the user has visited a span of the current result. */
  get hasStarted() {
    return this.#visitedSpans === this.#workspace.result?.spans;
  }

  /** The spans of the draft's targets, as `{index, start, end, reason}`, where `index` is the target's. */
  get spans() {
    const { draft, result } = this.#workspace;
    if (this.#cache.targets !== draft.targets || this.#cache.resultSpans !== result?.spans) {
      const spans = (result?.spans ?? [])
        .map(({ source, ...span }) => ({ index: draft.findIndexOfSource(source), ...span }))
        .filter(({ index }) => index >= 0);
      this.#cache = { targets: draft.targets, resultSpans: result?.spans, spans };
    }
    return this.#cache.spans;
  }

  /** The selected target's span that contains the current frame, if any. */
  get currentSpan() {
    const { draft, player } = this.#workspace;
    return this.getTargetSpans(draft.selectedIndex).findLast((span) => containsFrame(span, player.frame));
  }

  getTargetSpans(targetIndex) {
    return this.spans.filter(({ index }) => index === targetIndex);
  }

  /** Select a span's target, and seek to its start. */
  visitSpan({ index, start }) {
    this.#visitedSpans = this.#workspace.result.spans;
    this.#workspace.goTo(start, index);
  }

  /** Visit the next span, wrapping around. A review starts at the first span, wherever the playhead is. */
  visitNext() {
    const nextSpan = this.hasStarted && this.spans.find((span) => this.#compareToPlayhead(span) > 0);
    if (this.spans.length) this.visitSpan(nextSpan || this.spans[0]);
  }

  /** Visit the previous span, wrapping around. */
  visitPrevious() {
    const previousSpan = this.spans.findLast((span) => this.#compareToPlayhead(span) < 0);
    if (this.spans.length) this.visitSpan(previousSpan ?? this.spans.at(-1));
  }

  /** Return a positive number if a span starts after the playhead. Ties are ordered by target. */
  #compareToPlayhead({ index, start }) {
    const { draft, player } = this.#workspace;
    return start - player.frame || index - draft.selectedIndex;
  }
}
