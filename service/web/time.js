// Timers and polling.

/** Resolve after `delayMs`, or reject as soon as `signal` is aborted. */
export function sleep(delayMs, signal) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const onAbort = () => reject(signal.reason);
    signal?.addEventListener("abort", onAbort, { once: true });
    setTimeout(() => {
      signal?.removeEventListener("abort", onAbort);
      resolve();
    }, delayMs);
  });
}

/** Call `action` now, then every `getIntervalMs()` while the page is visible, until `signal` is aborted. */
export async function poll(action, getIntervalMs, onError, signal) {
  for (;;) {
    await action().catch(onError);
    do await sleep(getIntervalMs(), signal);
    while (document.hidden);
  }
}
