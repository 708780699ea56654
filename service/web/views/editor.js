// The editor: opens a workspace, and renders each of its views whenever the workspace changes.

import { connectionEvents } from "../api/connection.js";
import { buildJobUrl, buildVideoUrl, sendRequest } from "../api/requests.js";
import { getById, setText } from "../dom.js";
import { describeVideo, getVideoName, TRUNCATION_WARNING } from "../labels.js";
import { Workspace } from "../state/workspace.js";
import { mountDownloads } from "./downloads.js";
import { mountFragment } from "./fragment.js";
import { mountInspector } from "./inspector.js";
import { mountVideoJobs } from "./jobs.js";
import { mountResult } from "./result.js";
import { mountReview } from "./review.js";
import { mountSettings } from "./settings.js";
import { listenForShortcuts } from "./shortcuts.js";
import { mountStage } from "./stage.js";
import { mountTargets } from "./targets.js";
import { mountTimeline } from "./timeline/timeline.js";
import { mountToolbar } from "./toolbar.js";
import { mountTransport } from "./transport.js";

/** Each takes the workspace and an abort signal, binds its controls, and returns its render function. */
const VIEWS = [
  mountHeading,
  mountFragment,
  mountResult,
  mountReview,
  mountSettings,
  mountInspector,
  mountTargets,
  mountVideoJobs,
  mountDownloads,
  mountToolbar,
  mountTransport,
  mountTimeline,
  mountStage,
];

/** Open the job or the video that `route` names, until `signal` is aborted. */
export async function openEditor(route, signal) {
  const job = route.job ? await sendRequest(buildJobUrl(route.job), { signal }) : null;
  const video = job?.video ?? (await sendRequest(buildVideoUrl(route.video), { signal }));
  const workspace = new Workspace(video, job, signal);
  const editor = getById("editor");
  const canvas = getById("frame-canvas");
  editor.hidden = false;
  canvas.focus({ preventScroll: true });
  scrollTo(0, 0);

  const renderers = VIEWS.map((mount) => mount(workspace, signal));
  const scheduleRender = throttleToAnimationFrame(() => {
    if (!signal.aborted) for (const render of renderers) render();
  });
  workspace.onchange = scheduleRender;
  listenForShortcuts(workspace, signal);
  connectionEvents.addEventListener("change", scheduleRender, { signal });
  editor.addEventListener("click", revealCanvas, { signal });
  editor.addEventListener("focusout", scheduleRender, { signal });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", scheduleRender, { signal });
  const resizeObserver = new ResizeObserver(scheduleRender);
  resizeObserver.observe(canvas);
  signal.addEventListener("abort", () => resizeObserver.disconnect());

  workspace.goTo(Number(route.frame ?? workspace.firstBoxFrame) || 0, Number(route.target) - 1);
}

function mountHeading(workspace) {
  document.title = `${getVideoName(workspace.video)} · keepsight`;
  return function render() {
    const { video } = workspace;
    setText(getById("video-name"), getVideoName(video));
    setText(getById("video-info"), describeVideo(video));
    setText(getById("video-warning"), video.truncated ? TRUNCATION_WARNING : "");
  };
}

/** On a narrow screen, a button that changes the canvas can be far below it. */
function revealCanvas({ target }) {
  if (target.closest("#add-target, #start-review, #review button, .keyframe-chip > :first-child"))
    getById("frame-canvas").scrollIntoView({ block: "nearest" });
}

/** Return a function that schedules `action` before the next paint, once for any number of calls. */
function throttleToAnimationFrame(action) {
  let isScheduled = false;
  return () => {
    if (isScheduled) return;
    isScheduled = true;
    requestAnimationFrame(() => {
      isScheduled = false;
      action();
    });
  };
}
