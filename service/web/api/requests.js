// Requests to the public API. Each sends the tab's key, is retried during an outage and bypasses the HTTP cache.
// URLs are relative to the page, so that it works under a path prefix.

import { awaitNetwork, OutageError, retryDuringOutage } from "./connection.js";
import { buildAuthHeaders, endAccess, limitToAccess } from "./key.js";

const TRANSIENT_STATUSES = [502, 503, 504];
const MAX_PAGE_SIZE = 100;
const THUMBNAIL_SIZE = 160;

/** An error response of the API, with the problem's `code`. */
export class ApiError extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

export const buildJobUrl = (id, suffix = "") => `v1/jobs/${encodeURIComponent(id)}${suffix}`;
export const buildVideoUrl = (id, suffix = "") => `v1/videos/${encodeURIComponent(id)}${suffix}`;

/** Return the query string, with its "?", of the non-empty `parameters`. An array repeats its parameter. */
export function buildQuery(parameters) {
  const pairs = Object.entries(parameters)
    .flatMap(([name, values]) => [values].flat().map((value) => [name, value]))
    .filter(([, value]) => (value ?? "") !== "");
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

/** Return the header that lets a request be retried without creating a second job or video. */
export function buildIdempotencyHeaders(key = crypto.getRandomValues(new Uint32Array(4)).join("-")) {
  return { "Idempotency-Key": key };
}

/**
 * Send a request, and return its JSON or the result of `readBody(response)`. No response within `timeoutMs`
 * counts as an outage. The other options are those of `sendOnce`.
 */
export function sendRequest(url, { readBody = readJson, timeoutMs, ...options } = {}) {
  const signal = limitToAccess(options.signal);
  return retryDuringOutage(async () => {
    const timeoutSignal = timeoutMs && AbortSignal.timeout(timeoutMs);
    const response = await sendOnce(url, { ...options, signal }, timeoutSignal);
    return awaitNetwork(readBody(response), signal);
  }, signal);
}

/** Return a successful response without retrying. `json` is the body, by default of a POST. */
export async function sendOnce(url, { json, headers, signal, ...options }, timeoutSignal) {
  const pendingResponse = fetch(url, {
    ...(json && { method: "POST", body: JSON.stringify(json) }),
    ...options,
    headers: { ...buildAuthHeaders(), ...(json && { "Content-Type": "application/json" }), ...headers },
    cache: "no-store",
    signal: timeoutSignal ? AbortSignal.any([signal, timeoutSignal]) : signal,
  });
  return checkResponse(await awaitNetwork(pendingResponse, signal));
}

/** Return `response` if it is successful, or throw an `OutageError` or `ApiError`. A 401 ends access. */
export async function checkResponse(response) {
  if (response.ok) return response;
  const { code, detail } = await response.json().catch(() => ({}));
  if (TRANSIENT_STATUSES.includes(response.status) || code === "too_many_requests")
    throw new OutageError(detail);
  if (response.status === 401) endAccess();
  throw new ApiError(code, detail ?? `The service responded with status ${response.status}.`);
}

export const fetchBlob = (url, signal) =>
  sendRequest(url, { readBody: (response) => response.blob(), signal });

/** Return a small `ImageBitmap` of a frame, or null if the API has none. */
export async function fetchThumbnail(videoId, frame, signal) {
  try {
    const url = buildVideoUrl(videoId, `/frames/${frame}?max_size=${THUMBNAIL_SIZE}`);
    return await createImageBitmap(await fetchBlob(url, signal));
  } catch (error) {
    if (error instanceof ApiError) return null;
    throw error;
  }
}

/** Return `{records, hasMore}` for the newest `count` of `collection` ("jobs" or "videos") that match `filters`. */
export async function fetchNewest(collection, filters, count, signal) {
  const records = [];
  const limit = Math.min(count, MAX_PAGE_SIZE);
  let cursor = null;
  do {
    const page = await sendRequest(`v1/${collection}${buildQuery({ ...filters, limit, cursor })}`, {
      signal,
    });
    records.push(...page[collection]);
    cursor = page.next_cursor;
  } while (cursor && records.length < count);
  return { records, hasMore: Boolean(cursor) };
}

export function cancelJob(job, signal) {
  return sendRequest(buildJobUrl(job.id, "/cancel"), { method: "POST", signal });
}

/** Delete the job or video at `url`. A 404 is no error, since an earlier attempt may have succeeded. */
export async function deleteResource(url) {
  try {
    await sendRequest(url, { method: "DELETE" });
  } catch (error) {
    if (!error.code?.endsWith("not_found")) throw error;
  }
}

/** Return a temporary link to `url` that needs no key, for a download or a video element. */
export async function signUrl(url, signal) {
  const { pathname, search } = new URL(url, location.href);
  const link = await sendRequest("v1/links", { json: { url: pathname + search }, signal });
  return link.url;
}

/** Return `signUrl(url)` after checking that `url` can be read: a browser does not report a failed download. */
export async function signDownloadUrl(url, signal) {
  await sendRequest(url, { readBody: (response) => response.body.cancel(), signal });
  return signUrl(url, signal);
}

function readJson(response) {
  return response.status === 204 ? null : response.json();
}
