// Editor state that survives a reload, in the tab's session storage, by the id of its job or video.

const PREFIXES = { draft: "keepsight-draft-1-", download: "keepsight-download-1-" };

/** Return the stored state of `kind` ("draft" or "download") for `id`, or null. */
export const loadState = (kind, id) => JSON.parse(sessionStorage.getItem(PREFIXES[kind] + id));

/** Store `state` of `kind` for `id`. Null removes it. */
export function saveState(kind, id, state) {
  if (state) sessionStorage.setItem(PREFIXES[kind] + id, JSON.stringify(state));
  else sessionStorage.removeItem(PREFIXES[kind] + id);
}

/** Remove all state of a deleted job or video. */
export function deleteState(id) {
  for (const kind of Object.keys(PREFIXES)) saveState(kind, id, null);
}
