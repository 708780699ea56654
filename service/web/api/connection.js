// Outage detection. Every request goes through `retryDuringOutage`, so it resumes when the service is back.

import { sleep } from "../time.js";

const RETRY_INTERVAL_MS = 1000;
/** The latest `OutageError` of each operation that is being retried. */
const activeErrors = new Set();

/** Dispatches "change" when the result of `getOutageMessage` may have changed. */
export const connectionEvents = new EventTarget();

/** A transient failure: the service is unreachable, or reports that a dependency is unavailable. */
export class OutageError extends Error {
  constructor(message = "The service cannot be reached.") {
    super(message);
  }
}

/** Return the cause of the current outage, or undefined if there is none. */
export const getOutageMessage = () => activeErrors.values().next().value?.message;

/**
 * Call `attempt(markRecovered)` until it ends with anything but an `OutageError` or `signal` is aborted, and
 * return its result. A long-lived attempt, such as a stream, calls `markRecovered` once it has a response.
 */
export async function retryDuringOutage(attempt, signal) {
  let activeError;
  const setActiveError = (error) => {
    if (error === activeError) return;
    activeErrors.delete(activeError);
    activeError = error;
    if (error) activeErrors.add(error);
    connectionEvents.dispatchEvent(new Event("change"));
  };
  try {
    for (;;) {
      try {
        return await attempt(() => setActiveError(undefined));
      } catch (error) {
        if (!(error instanceof OutageError)) throw error;
        setActiveError(error);
        await sleep(RETRY_INTERVAL_MS, signal);
      }
    }
  } finally {
    setActiveError(undefined);
  }
}

/** Await `promise`, a fetch or a body read. A failure is an `OutageError`, unless `signal` was aborted. */
export async function awaitNetwork(promise, signal) {
  try {
    return await promise;
  } catch {
    signal?.throwIfAborted();
    throw new OutageError();
  }
}
