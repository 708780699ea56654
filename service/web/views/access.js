// The prompt for an API key, and the button that forgets the key.

import { retryDuringOutage } from "../api/connection.js";
import { accessSignal, buildAuthHeaders, forgetKey, getKey, storeKey } from "../api/key.js";
import { sendOnce, sendRequest } from "../api/requests.js";
import { clearError, getById, restoreNotices, setMessage, showDialog } from "../dom.js";

/** A POST, because a GET could be authorized by a cookie of /v1/session instead of this tab's key. */
const ACCESS_PROBE = ["v1/links", { json: { url: "/v1/profiles" } }];

/** Lock the page as soon as access ends. */
export function guardAccess() {
  getById("forget-key").hidden = !getKey();
  getById("forget-key").onclick = () => {
    history.replaceState(null, "", location.pathname);
    forgetKey();
  };
  if (accessSignal.aborted) lockPage();
  else accessSignal.addEventListener("abort", lockPage);
}

/** Resolve if this tab is authorized. Otherwise access ends. */
export function checkAccess() {
  return sendRequest(...ACCESS_PROBE);
}

/** Remove all user data from the document, prompt until a key is accepted, and reload. */
async function lockPage() {
  clearError();
  getById("upload").hidden = true;
  getById("upload-text").textContent = "";
  document.title = "keepsight";
  restoreNotices();
  for (const node of document.querySelectorAll("main, .subject, nav, dialog:not(#key-dialog)")) node.remove();
  // Only the service knows where its keys come from, and its 401 response says so.
  retryDuringOutage(() => sendOnce(...ACCESS_PROBE)).catch((error) =>
    setMessage(getById("key-help"), error.message),
  );
  const input = getById("key");
  let key;
  do {
    getById("key-rejected").hidden = !key;
    input.value = "";
    await showDialog(getById("key-dialog"));
    key = input.validity.valid && input.value.trim();
  } while (!key || !(await isKeyAccepted(key)));
  storeKey(key);
  location.reload();
}

async function isKeyAccepted(key) {
  try {
    await retryDuringOutage(() => sendOnce("v1/profiles", { headers: buildAuthHeaders(key) }));
    return true;
  } catch (error) {
    if (error.code !== "unauthorized") throw error;
    return false;
  }
}
