// Polls the profiles, so that an idle page also detects an outage, a revoked key or a newly available profile.

import { poll } from "../time.js";
import { connectionEvents } from "./connection.js";
import { accessSignal } from "./key.js";
import { sendRequest } from "./requests.js";

const INTERVAL_MS = 3000;
const TIMEOUT_MS = 10_000;

let profiles = [];

/** Return why the profile `name` is unavailable and how to set it up, or undefined if it is available. */
export function getProfileError(name) {
  return profiles.find((profile) => profile.name === name && !profile.available)?.detail;
}

/** Poll until access ends. `onError` receives each error that is not an outage. */
export function runHeartbeat(onError) {
  return poll(fetchProfiles, () => INTERVAL_MS, onError, accessSignal);
}

async function fetchProfiles() {
  const response = await sendRequest("v1/profiles", { timeoutMs: TIMEOUT_MS });
  profiles = response.profiles;
  connectionEvents.dispatchEvent(new Event("change"));
}
