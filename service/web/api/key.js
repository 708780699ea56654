// This tab's API key. It is the page's only credential, so access ends when it is forgotten or rejected.

const STORAGE_KEY = "keepsight-key";
const accessController = new AbortController();

/** Aborted when access ends, which cancels every request and closes every view. */
export const accessSignal = accessController.signal;

/** Return a signal that is aborted with `signal`, which may be undefined, or when access ends. */
export const limitToAccess = (signal) => (signal ? AbortSignal.any([signal, accessSignal]) : accessSignal);

export const getKey = () => sessionStorage.getItem(STORAGE_KEY);
export const buildAuthHeaders = (key = getKey()) => (key ? { Authorization: `Bearer ${key}` } : {});

/** Store `key`, which the service has accepted, for the lifetime of the tab. */
export function storeKey(key) {
  localStorage.setItem(getMarkerName(key), "");
  sessionStorage.setItem(STORAGE_KEY, key);
}

/** End access in every tab that has this tab's key. This works during an outage. */
export function forgetKey() {
  localStorage.removeItem(getMarkerName(getKey()));
  endAccess();
}

/** End access in this tab. */
export function endAccess() {
  sessionStorage.removeItem(STORAGE_KEY);
  accessController.abort();
}

/**
 * Return the name of the localStorage entry that exists while `key` is in use, so that a suspended or restored
 * tab also detects `forgetKey`. Its 16-bit checksum distinguishes keys and is too short to reveal one.
 */
function getMarkerName(key) {
  const checksum = [...key].reduce((sum, character) => (sum * 31 + character.charCodeAt(0)) % 65521, 0);
  return `${STORAGE_KEY}-in-use-${checksum}`;
}

function endAccessIfForgotten() {
  if (getKey() && localStorage.getItem(getMarkerName(getKey())) === null) endAccess();
}

endAccessIfForgotten();
for (const type of ["storage", "pageshow"]) addEventListener(type, endAccessIfForgotten);
