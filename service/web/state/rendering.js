// A video or a data set that a worker renders from a job's rows.

import { ApiError, sendRequest } from "../api/requests.js";
import { hasEnded } from "./job.js";

const LONG_POLL_HEADERS = { Prefer: "wait=1" };

export class Rendering {
  /** The latest status response. An error response is represented as the status "failed". */
  response = { status: "queued" };
  #sendRequest;
  #onchange;
  #firstResponse;

  /**
   * Poll the rendering at `path` + `query` until it ends or `signal` is aborted, calling `onchange` after each
   * response. It is requested first, unless `isRequested` says that this was done before a reload.
   */
  constructor({ path, query, isRequested }, onchange, signal) {
    this.#onchange = onchange;
    this.#sendRequest = (suffix, options) => sendRequest(path + suffix + query, { ...options, signal });
    this.#firstResponse = isRequested
      ? this.#sendRequest("/status")
      : this.#sendRequest("", { method: "POST" });
    this.#pollStatus();
  }

  async cancel() {
    await this.#firstResponse;
    await this.#sendRequest("/cancel", { method: "POST" });
  }

  async #pollStatus() {
    try {
      this.#setResponse(await this.#firstResponse);
      while (!hasEnded(this.response))
        this.#setResponse(await this.#sendRequest("/status", { headers: LONG_POLL_HEADERS }));
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      this.#setResponse({ status: "failed", error: { detail: error.message } });
    }
  }

  #setResponse(response) {
    this.response = response;
    this.#onchange();
  }
}
