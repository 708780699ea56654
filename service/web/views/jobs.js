// The list of a video's jobs, in the library and in the editor.

import { fetchNewest } from "../api/requests.js";
import {
  cloneTemplate,
  createChangeDetector,
  getById,
  setProgress,
  setStatus,
  setText,
  syncList,
} from "../dom.js";
import {
  describeOutcome,
  describeSettings,
  formatCount,
  formatDate,
  getJobTitle,
  getShortId,
  joinParts,
} from "../labels.js";
import { getProgressFraction, hasEnded, listSpans } from "../state/job.js";
import { buildFragment } from "./fragment.js";

const MAX_JOBS_IN_EDITOR = 20;

/** Show `jobs` in `list`. `createActions(job)` returns the buttons at the end of a job's row. */
export function renderJobs(list, jobs, createActions = () => []) {
  const createItem = (job) => {
    const item = cloneTemplate("job");
    item.querySelector("a").href = buildFragment({ job: job.id });
    item.querySelector("time").textContent = formatDate(job.created_at);
    item.append(...createActions(job));
    return item;
  };
  syncList(list, jobs, (job) => [job.id, hasEnded(job), getJobTitle(job)].join(), createItem);
  for (const [index, job] of jobs.entries()) {
    const item = list.children[index];
    const outcome = item.querySelector(".outcome");
    setText(item.querySelector("b"), getJobTitle(job));
    setText(item.querySelector(".info"), describeJob(job));
    setText(outcome, job.status === "succeeded" ? "" : describeOutcome(job));
    outcome.classList.toggle("error", job.status === "failed");
    setStatus(item.querySelector(".status"), job.status);
    setProgress(item.querySelector("progress"), getProgressFraction(job));
    item.querySelector("progress").hidden = job.status !== "running";
  }
}

function describeJob(job) {
  const keyframeCount = job.plan.targets.reduce((sum, target) => sum + target.keyframes.length, 0);
  const spanCount = listSpans(job).length;
  return joinParts(
    job.metadata?.corrects && "Correction",
    formatCount(keyframeCount, "keyframe"),
    describeSettings(job.plan),
    spanCount && `${formatCount(spanCount, "span")} to check`,
    getShortId(job),
  );
}

/** Mount the editor's list of the jobs on its video. */
export function mountVideoJobs(workspace, signal) {
  const section = getById("video-jobs");
  const list = section.querySelector("ul");
  const hasJobChanged = createChangeDetector();
  section.hidden = true;
  section.open = false;
  section.ontoggle = () => section.open && refreshJobs();

  async function refreshJobs() {
    const filters = { video_id: workspace.video.id };
    const { records: jobs, hasMore } = await fetchNewest("jobs", filters, MAX_JOBS_IN_EDITOR, signal);
    renderJobs(list, jobs);
    for (const [index, { id }] of jobs.entries())
      list.children[index].ariaCurrent = id === workspace.result?.job.id;
    section.querySelector("summary small").textContent = `${jobs.length}${hasMore ? "+" : ""}`;
    section.hidden = jobs.length === 0;
  }

  return function render() {
    const { result } = workspace;
    if (hasJobChanged(result, result?.job.status)) refreshJobs();
  };
}
