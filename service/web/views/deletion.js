// Deleting a job or a video, after a confirmation that names everything that is deleted.

import { buildJobUrl, buildVideoUrl, deleteResource, fetchNewest } from "../api/requests.js";
import { clearError, getById, showDialog } from "../dom.js";
import { formatCount, getJobTitle, getShortId, getVideoName, truncateText } from "../labels.js";
import { deleteState } from "../state/storage.js";

const MAX_JOBS_NAMED = 5;
const MAX_JOBS_COUNTED = 100;
const MAX_TITLE_LENGTH = 60;

const describeJob = (job) => `${truncateText(getJobTitle(job), MAX_TITLE_LENGTH)} (${getShortId(job)})`;

export async function deleteJob(job) {
  const { video } = job;
  const { records: videoJobs } = await fetchNewest("jobs", { video_id: video.id }, 2);
  const consequence =
    video.sent_with_job && videoJobs.length < 2
      ? "Its result is deleted permanently, and so is the video, which was sent with it."
      : "Its result is deleted permanently. The video stays.";
  if (!(await confirmDeletion(`Delete the job ${describeJob(job)} on ${getVideoName(video)}?`, consequence)))
    return;
  await deleteResource(buildJobUrl(job.id));
  deleteState(job.id);
}

/** Delete `video` with its jobs in one request, so that a reload cannot interrupt it. */
export async function deleteVideo(video) {
  const { records: jobs, hasMore } = await fetchNewest("jobs", { video_id: video.id }, MAX_JOBS_COUNTED);
  const names = jobs.slice(0, MAX_JOBS_NAMED).map(describeJob);
  if (jobs.length > names.length) names.push("and others");
  const jobCount = `${hasMore ? "more than " : ""}${formatCount(jobs.length, "job")}`;
  const question = `Delete ${getVideoName(video)}${jobs.length ? ` and its ${jobCount}` : ""}?`;
  const results = jobs.length ? `, with these results: ${names.join("; ")}` : "";
  if (!(await confirmDeletion(question, `The service's copy is deleted permanently${results}.`))) return;
  await deleteResource(buildVideoUrl(video.id, "?cascade=true"));
  for (const { id } of [video, ...jobs]) deleteState(id);
}

async function confirmDeletion(question, consequence) {
  clearError();
  getById("question").textContent = question;
  getById("consequence").textContent = consequence;
  return (await showDialog(getById("confirm-dialog"))) === "yes";
}
