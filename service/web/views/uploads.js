// Adding a video. An upload belongs to no view, so it continues while the user navigates.

import { ApiError, fetchBlob, sendRequest } from "../api/requests.js";
import { uploadVideo } from "../api/upload.js";
import { clearError, getById, setProgress, setText, showError } from "../dom.js";
import { getVideoName, TRUNCATION_WARNING } from "../labels.js";
import { Draft } from "../state/draft.js";
import { buildFragment } from "./fragment.js";
import { clearFilters } from "./library.js";

/** Aborts the upload in progress, if there is one. */
let uploadController = null;

/** Accept a video from the file chooser, the sample button, or a drop anywhere on the page. */
export function acceptUploads() {
  getById("choose").onclick = () => getById("file").click();
  getById("file").onchange = ({ target: input }) => {
    const [file] = input.files;
    input.value = "";
    if (file) runUpload((options) => uploadVideo(file, options), file.name);
  };
  getById("sample").onclick = () => runUpload(uploadSample, "sample.mp4");
  getById("upload-cancel").onclick = endUpload;
  getById("upload-open").onclick = endUpload;
  addEventListener("beforeunload", (event) => uploadController && event.preventDefault());
  for (const type of ["dragover", "dragleave", "drop"]) addEventListener(type, handleDrag);
}

function handleDrag(event) {
  const { type, dataTransfer } = event;
  if (!dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.toggle("dragging", type === "dragover");
  const isLocked = !getById("home");
  if (type !== "drop" || isLocked) return;
  const [file, secondFile] = dataTransfer.files;
  const isDirectory = [...dataTransfer.items].some((item) => item.webkitGetAsEntry()?.isDirectory);
  if (secondFile) showError(new Error("Drop one video at a time. For many, use `keepsight batch`."));
  else if (isDirectory)
    showError(new Error(`${file.name} is a directory. Drop one video, or use \`keepsight batch\`.`));
  else runUpload((options) => uploadVideo(file, options), file.name);
}

/** The fixed idempotency key makes every upload of the sample return the same video. */
async function uploadSample(options) {
  const { signal } = options;
  const { url, name, box } = await sendRequest("v1/sample", { signal });
  const file = new File([await fetchBlob(url, signal)], name);
  const video = await uploadVideo(file, { ...options, idempotencyKey: `page-sample-${file.size}` });
  const draft = new Draft(video.id, null);
  if (!draft.selectedTarget) draft.addTarget({ frame: 0, box });
  return video;
}

/** Run `upload({onProgress, signal})` for the file `name`. Open its video, or offer to if the editor is open. */
async function runUpload(upload, name) {
  if (uploadController) return showError(new Error(`${name}: another video is still uploading.`));
  uploadController = new AbortController();
  const { signal } = uploadController;
  const onProgress = (fraction) => {
    if (signal.aborted) return;
    if (fraction < 1) showNotice(`Uploading ${name}…`, { fraction });
    else showNotice(`Reading ${name}…`);
  };
  clearError();
  onProgress(0);
  let video;
  try {
    video = await upload({ onProgress, signal });
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new ApiError(error.code, `${name}: ${error.message}`);
  } finally {
    if (!signal.aborted) endUpload();
  }
  clearFilters();
  const href = buildFragment({ video: video.id });
  const message = `${getVideoName(video)} is uploaded. ${video.truncated ? TRUNCATION_WARNING : ""}`;
  if (getById("home").hidden) showNotice(message, { href });
  else location.hash = href;
}

function endUpload() {
  uploadController?.abort();
  uploadController = null;
  getById("upload").hidden = true;
}

/** Show `text` with a progress bar at `fraction`, or with a link to `href` once the upload is complete. */
function showNotice(text, { fraction, href } = {}) {
  getById("upload").hidden = false;
  setText(getById("upload-text"), text);
  setText(getById("upload-cancel"), href ? "Later" : "Cancel");
  setProgress(getById("upload-progress"), fraction);
  getById("upload-progress").hidden = Boolean(href);
  Object.assign(getById("upload-open"), { hidden: !href, href: href ?? "#" });
}
