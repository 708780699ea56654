// Server-sent events, read with fetch because an EventSource cannot send the API key.

import { awaitNetwork, OutageError, retryDuringOutage } from "./connection.js";
import { limitToAccess } from "./key.js";
import { sendOnce } from "./requests.js";

/** Call `onEvent(name, data)` once for each event at `url`, across reconnections, until it returns true. */
export function readEvents(url, onEvent, viewSignal) {
  const signal = limitToAccess(viewSignal);
  let lastEventId = "0";
  return retryDuringOutage(async (markRecovered) => {
    const response = await sendOnce(url, { headers: { "Last-Event-ID": lastEventId }, signal });
    markRecovered();
    for await (const { event, data, id } of parseEvents(response, signal)) {
      lastEventId = id ?? lastEventId;
      if (data && onEvent(event, JSON.parse(data))) return;
    }
    throw new OutageError();
  }, signal);
}

/** Yield the fields of each complete event. The API sends an event's data on one line. */
async function* parseEvents(response, signal) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let buffer = "";
  for (;;) {
    const chunk = await awaitNetwork(reader.read(), signal);
    if (chunk.done) return;
    const events = (buffer + chunk.value).split("\n\n");
    buffer = events.pop();
    for (const event of events) yield Object.fromEntries(event.split("\n").map(parseField));
  }
}

function parseField(line) {
  const colonIndex = line.indexOf(":");
  return [line.slice(0, colonIndex), line.slice(colonIndex + 1).trimStart()];
}
