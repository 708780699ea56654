// A job and its rows, updated from its event stream.

import { readEvents } from "../api/events.js";
import { ApiError, buildJobUrl, cancelJob } from "../api/requests.js";
import { hasEnded, listSpans } from "./job.js";
import { Rows } from "./rows.js";

export class Result {
  rows = new Rows();
  /** Whether the job has ended and its last row has arrived. */
  isComplete = false;
  /** Incremented by each event, so that a view can skip redrawing. */
  revision = 0;
  /** As `listSpans` returns them, with a hidden span's worst state as its reason. Empty until `isComplete`. */
  spans = [];
  #onchange;
  #signal;

  /** Stream the events of `job`, calling `onchange` after each, until it ends or `signal` is aborted. */
  constructor(job, onchange, signal) {
    this.job = job;
    this.#onchange = onchange;
    this.#signal = signal;
    /** Resolves when `isComplete` becomes true. */
    this.completion = this.#streamEvents();
  }

  cancel() {
    return cancelJob(this.job, this.#signal);
  }

  async #streamEvents() {
    try {
      const url = buildJobUrl(this.job.id, "/events");
      await readEvents(url, (name, data) => this.#handleEvent(name, data), this.#signal);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      this.#handleEvent("status", {
        ...this.job,
        status: "failed",
        summary: [],
        error: { detail: error.message },
      });
    }
  }

  #handleEvent(name, data) {
    if (name === "rows") this.rows.addRows(data.frames);
    if (name === "progress") this.job = { ...this.job, progress: data };
    if (name === "status") this.job = data;
    if (name === "status" && hasEnded(data)) {
      this.spans = listSpans(data).map((span) =>
        span.reason === "hidden"
          ? { ...span, reason: this.rows.tracks[span.source].getWorstState(span) }
          : span,
      );
      this.isComplete = true;
    }
    this.revision++;
    this.#onchange();
    return this.isComplete;
  }
}
