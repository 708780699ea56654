// Uploading a file as a video: in one request, or resumably by tus 1.0 if it is large.

import { OutageError, retryDuringOutage } from "./connection.js";
import { accessSignal, buildAuthHeaders, limitToAccess } from "./key.js";
import {
  ApiError,
  buildIdempotencyHeaders,
  buildVideoUrl,
  checkResponse,
  deleteResource,
  sendOnce,
  sendRequest,
} from "./requests.js";

/** The size of a tus request. A file that is no larger is sent as a form. */
const CHUNK_BYTES = 8 * 2 ** 20;
const TUS_HEADERS = { "Tus-Resumable": "1.0.0" };
/** A stalled body and a wrong offset. After either, the upload resumes from the stored offset. */
const RESUMABLE_STATUSES = [408, 409];

/**
 * Upload `file`, retrying after an outage, and return the video. `onProgress` receives the fraction sent.
 * Uploads with the same `idempotencyKey` return the same video. Aborting `signal` leaves no video stored.
 */
export async function uploadVideo(file, { onProgress, idempotencyKey, signal }) {
  const upload = file.size > CHUNK_BYTES ? uploadByTus : uploadByForm;
  const video = await upload(
    file,
    buildIdempotencyHeaders(idempotencyKey),
    onProgress,
    limitToAccess(signal),
  );
  if (signal.aborted && !idempotencyKey) await deleteResource(buildVideoUrl(video.id));
  signal.throwIfAborted();
  return video;
}

function uploadByForm(file, headers, onProgress, signal) {
  const body = new FormData();
  body.append("video", file);
  return retryDuringOutage(async (markRecovered) => {
    await sendOnce("healthz", { signal });
    markRecovered();
    const response = await sendWithProgress("v1/videos", {
      method: "POST",
      headers,
      body,
      onProgress,
      signal,
    });
    if (response) return (await checkResponse(response)).json();
    // This throws if the service is down, which is the only network error that a retry can fix.
    await sendOnce("healthz", { signal });
    throw new ApiError(null, "The upload failed. The file may be unreadable, or over the size limit.");
  }, signal);
}

async function uploadByTus(file, headers, onProgress, signal) {
  const encodedName = btoa(String.fromCharCode(...new TextEncoder().encode(file.name)));
  const url = await sendRequest("v1/uploads", {
    method: "POST",
    headers: {
      ...headers,
      ...TUS_HEADERS,
      "Upload-Length": file.size,
      "Upload-Metadata": `filename ${encodedName}`,
    },
    readBody: (response) => response.headers.get("Location"),
  });
  try {
    await retryDuringOutage(async (markRecovered) => {
      const response = await sendOnce(url, { method: "HEAD", headers: TUS_HEADERS, signal });
      markRecovered();
      for (
        let offset = Number(response.headers.get("Upload-Offset"));
        offset < file.size;
        offset += CHUNK_BYTES
      )
        await sendChunk(url, file, offset, onProgress, signal);
    }, signal);
  } catch (error) {
    // An upload that this fails to delete expires.
    sendOnce(url, { method: "DELETE", headers: TUS_HEADERS }).catch(() => {});
    throw error;
  }
  return sendRequest(`${url}/video`);
}

async function sendChunk(url, file, offset, onProgress, signal) {
  // The chunk is read first, so that an unreadable file is not mistaken for a network error and retried.
  const body = await file.slice(offset, offset + CHUNK_BYTES).arrayBuffer();
  const response = await sendWithProgress(url, {
    method: "PATCH",
    headers: { ...TUS_HEADERS, "Upload-Offset": offset, "Content-Type": "application/offset+octet-stream" },
    body,
    onProgress: (fraction) => onProgress((offset + fraction * body.byteLength) / file.size),
    signal,
  });
  if (!response || RESUMABLE_STATUSES.includes(response.status)) throw new OutageError();
  await checkResponse(response);
}

/** Return the response, or null after a network error. Unlike fetch, XMLHttpRequest reports upload progress. */
function sendWithProgress(url, { method, headers, body, onProgress, signal }) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const request = new XMLHttpRequest();
    let sentFraction = 0;
    request.open(method, url);
    for (const header of Object.entries({ ...buildAuthHeaders(), ...headers }))
      request.setRequestHeader(...header);
    request.upload.onprogress = ({ loaded, total }) => {
      sentFraction = loaded / total;
      onProgress(sentFraction);
    };
    request.onload = () => resolve(new Response(request.responseText || null, { status: request.status }));
    request.onerror = () => resolve(null);
    request.onabort = () => reject(signal.reason);
    // The service stores a fully received file, and deleting that needs the response.
    signal.addEventListener("abort", () => (sentFraction < 1 || accessSignal.aborted) && request.abort());
    request.send(body);
  });
}
