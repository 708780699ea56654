// The entry point: opens the view that the URL fragment names, and shows unhandled errors.

import { connectionEvents, getOutageMessage } from "./api/connection.js";
import { runHeartbeat } from "./api/heartbeat.js";
import { limitToAccess } from "./api/key.js";
import { ApiError } from "./api/requests.js";
import { clearError, getById, setText, showDialog, showError } from "./dom.js";
import { PlanError } from "./state/validation.js";
import { checkAccess, guardAccess } from "./views/access.js";
import { openEditor } from "./views/editor.js";
import { parseFragment } from "./views/fragment.js";
import { openLibrary } from "./views/library.js";
import { acceptUploads } from "./views/uploads.js";

let viewController = new AbortController();

/** Close the current view by aborting its signal, and open the one that the fragment names. */
async function openView() {
  viewController.abort();
  viewController = new AbortController();
  const signal = limitToAccess(viewController.signal);
  if (signal.aborted) return;
  for (const dialog of document.querySelectorAll("dialog[open]")) dialog.close();
  for (const view of document.querySelectorAll("main")) view.hidden = true;
  const route = parseFragment();
  try {
    if (route.video || route.job) return await openEditor(route, signal);
  } catch (error) {
    if (signal.aborted) return;
    showError(error);
  }
  openLibrary(signal);
}

// Event handlers do not catch errors: every failed user action ends here.
addEventListener("unhandledrejection", (event) => {
  const { reason } = event;
  showError(reason);
  if (reason instanceof ApiError || reason instanceof PlanError || reason.name === "AbortError")
    event.preventDefault();
});
connectionEvents.addEventListener("change", () => {
  const message = getOutageMessage();
  getById("outage").hidden = !message;
  setText(getById("outage"), message ? `${message} Your work resumes when it is back.` : "");
});
addEventListener("keydown", (event) => event.key === "Tab" && document.body.classList.add("keyboard"));
addEventListener("pointerdown", () => document.body.classList.remove("keyboard"));
getById("alert").querySelector("button").onclick = clearError;
getById("show-shortcuts").onclick = () => showDialog(getById("shortcuts-dialog"));
acceptUploads();
guardAccess();
checkAccess().then(() => {
  addEventListener("hashchange", () => {
    clearError();
    openView();
  });
  runHeartbeat(showError);
  openView();
});
