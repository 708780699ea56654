// The download dialog: the user chooses a purpose, then a product and its options.

import { signDownloadUrl, signUrl } from "../api/requests.js";
import {
  clearError,
  createChangeDetector,
  createElement,
  getById,
  setMessage,
  setProgress,
  setText,
  setValue,
  showDialog,
} from "../dom.js";
import { describeOutcome, formatCount, formatRange, getTargetName } from "../labels.js";
import { getProgressFraction } from "../state/job.js";
import { buildFragment } from "./fragment.js";

export function mountDownloads(workspace, signal) {
  const { download, draft, player } = workspace;
  const dialog = getById("download-dialog");
  const form = getById("download-form");
  const showPreview = mountPreview(signal);
  const haveTargetsChanged = createChangeDetector();
  const hasResponseChanged = createChangeDetector();

  getById("show-downloads").onclick = () => {
    player.pause();
    showDialog(dialog).then(workspace.onchange);
  };
  getById("close-downloads").onclick = () => dialog.close();
  getById("cancel-rendering").onclick = () => download.cancel();
  // The second click of a double click would land on whichever button the first one revealed.
  const ignoreRepeatedClick = (event) => {
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  dialog.addEventListener("click", ignoreRepeatedClick, { capture: true, signal });
  form.oninput = ({ target: input }) => {
    if (input.name === "target") draft.selectTarget(input.selectedIndex);
    else if (input.name === "blurred") download.setExcluded(Number(input.value), !input.checked);
    else download.setChoice(input.name, input.value);
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    clearError();
    if (download.url)
      createElement("a", { href: await signDownloadUrl(download.url, signal), download: "" }).click();
    else if (!download.isPending) await download.render();
  };

  return function render() {
    const { result } = workspace;
    const latestResponse = !dialog.open && download.latestRendering?.response;
    getById("show-downloads").hidden = !result;
    getById("show-downloads").disabled = !result?.job.summary?.some(({ frames }) => frames);
    setText(getById("latest-rendering"), latestResponse ? describeRendering(latestResponse) : "");
    showPreview(dialog.open && download.isVideo ? download.url : null);
    if (!dialog.open) return;
    if (haveTargetsChanged(draft.targets)) listTargets(form, draft.targets);
    renderChoices(form, workspace);
    renderStatus(workspace);
    const response = download.rendering?.response;
    if (hasResponseChanged(response, draft.targets)) renderBlurSpans(response, workspace);
  };
}

function listTargets(form, targets) {
  const names = targets.map(getTargetName);
  form.elements.target.replaceChildren(...names.map((name) => new Option(name)));
  const labels = targets.map(({ id }, index) => {
    const checkbox = createElement("input", { type: "checkbox", name: "blurred", value: id });
    return createElement("label", { className: "option" }, checkbox, createElement("bdi", {}, names[index]));
  });
  getById("blurred-targets").replaceChildren(...labels);
}

/** Show the products of the chosen purpose, and the options of the chosen product. */
function renderChoices(form, { download, draft }) {
  const { choices } = download;
  for (const radio of form.querySelectorAll("[type=radio]"))
    radio.checked = radio.value === choices[radio.name];
  for (const group of form.querySelectorAll("[data-purpose]"))
    group.hidden = group.dataset.purpose !== choices.purpose;
  for (const input of getById("download-options").elements) {
    input.disabled = !download.hasOption(input.name);
    input.closest("label").hidden = input.disabled;
    if (input.name === "target") input.selectedIndex = draft.selectedIndex;
    else setValue(input, choices[input.name] ?? "");
  }
  getById("blurred-targets").hidden = !download.isBlur || (draft.targets.length < 2 && !download.lacksTarget);
  for (const checkbox of getById("blurred-targets").elements)
    checkbox.checked = !download.excludedIds.has(Number(checkbox.value));
  const product = form.querySelector("[name=product]:checked");
  setText(getById("product-description"), product?.dataset.description ?? "");
}

function renderStatus(workspace) {
  const { download } = workspace;
  const response = download.rendering?.response;
  setText(getById("product-warning"), getWarning(workspace));
  setMessage(getById("rendering-status"), response ? describeRendering(response) : "");
  getById("rendering-status").classList.toggle("error", response?.status === "failed");
  getById("rendering").hidden = !download.isPending;
  setProgress(getById("rendering-progress"), getProgressFraction(response ?? workspace.result.job));
  const button = getById("download");
  button.hidden = !download.choices.purpose;
  button.disabled = download.isPending || download.lacksTarget;
  setText(button, download.url ? "Download" : "Render");
}

function getWarning({ download, draft, result }) {
  const name = getTargetName(draft.selectedTarget, Math.max(draft.selectedIndex, 0));
  if (download.lacksTarget && download.isBlur) return "Choose at least one target to hide.";
  if (download.lacksTarget) return `${name} has not been tracked yet. Track again first.`;
  if (result.job.status !== "succeeded") return describeOutcome(result.job);
  return draft.isModified && !download.isBlur ? "This does not include your latest changes." : "";
}

function describeRendering(response) {
  const { status, error, images: keptCount, frames_left_out: omittedCount } = response;
  if (status === "succeeded" && Number.isFinite(keptCount))
    return `${formatCount(keptCount, "frame")} kept, ${formatCount(omittedCount, "frame")} left out.`;
  return {
    queued: "The rendering is waiting for a worker.",
    running: `Rendering… ${Math.floor(100 * getProgressFraction(response)) || 0}%`,
    succeeded: "The rendering is ready to download.",
    cancelled: "The rendering was cancelled.",
    failed: error?.detail,
  }[status];
}

/** List the spans in a blur's status `response`. Each links to its first frame in the editor. */
function renderBlurSpans(response, workspace) {
  const { draft, result } = workspace;
  const createLink = ({ target: source, start_frame: start, end_frame: end }) => {
    const index = draft.findIndexOfSource(source);
    const onclick = (event) => {
      event.preventDefault();
      getById("download-dialog").close();
      workspace.goTo(start, index);
    };
    const href = buildFragment({ job: result.job.id, target: index + 1, frame: start });
    const name = createElement("bdi", {}, getTargetName(draft.targets[index], index));
    return createElement(
      "li",
      {},
      createElement("a", { href, onclick }, name, `: ${formatRange({ start, end })}`),
    );
  };
  for (const section of document.querySelectorAll("[data-spans]")) {
    const spans = response?.[section.dataset.spans] ?? [];
    section.hidden = spans.length === 0;
    section.querySelector("ul").replaceChildren(...spans.map(createLink));
  }
}

/** Return a function that plays the video at an API URL, or hides the preview for null. */
function mountPreview(signal) {
  const video = getById("preview");
  let currentUrl = null;
  async function loadVideo(url, currentTime) {
    const src = await signUrl(url, signal);
    if (url === currentUrl) Object.assign(video, { src, currentTime });
  }
  function showPreview(url) {
    if (url === currentUrl) return;
    currentUrl = url;
    video.hidden = !url;
    video.removeAttribute("src");
    video.load();
    if (url) loadVideo(url, 0);
  }
  // A network error means an outage or an expired signature.
  video.onerror = () =>
    video.error.code === MediaError.MEDIA_ERR_NETWORK && loadVideo(currentUrl, video.currentTime);
  signal.addEventListener("abort", () => showPreview(null));
  return showPreview;
}
