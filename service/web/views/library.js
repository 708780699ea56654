// The home view's list: each video with its jobs, most recently used first.

import { cancelJob, fetchNewest, fetchThumbnail } from "../api/requests.js";
import { cloneTemplate, createTextButton, getById, setText, showError, syncList } from "../dom.js";
import { describeVideo, formatDate, getVideoName, joinParts, TRUNCATION_WARNING } from "../labels.js";
import { hasEnded } from "../state/job.js";
import { poll, sleep } from "../time.js";
import { deleteJob, deleteVideo } from "./deletion.js";
import { buildFragment } from "./fragment.js";
import { renderJobs } from "./jobs.js";

const INITIAL_VIDEO_LIMIT = 10;
const INITIAL_JOB_LIMIT = 3;
// Each listed video costs a request, so a longer list is refreshed less often.
const REFRESH_MS_PER_VIDEO = 200;
const SEARCH_DEBOUNCE_MS = 150;

/** This outlives the view, so that Back from a job restores the list. */
const listState = { videoLimit: INITIAL_VIDEO_LIMIT, jobLimits: new Map(), scrollY: 0 };
let viewSignal;
let pollController = new AbortController();

/** Show the list, and keep it up to date until `signal` is aborted. */
export function openLibrary(signal) {
  viewSignal = signal;
  document.title = "keepsight";
  getById("video-name").textContent = "";
  getById("video-info").textContent = "";
  getById("home").hidden = false;
  scrollTo(0, listState.scrollY);
  const saveScroll = () => {
    listState.scrollY = scrollY;
  };
  getById("home").addEventListener("click", saveScroll, { signal });
  getById("filters").oninput = () => restartPolling(SEARCH_DEBOUNCE_MS);
  getById("filters").onsubmit = (event) => event.preventDefault();
  getById("more-videos").onclick = () => {
    listState.videoLimit *= 2;
    restartPolling();
  };
  restartPolling();
}

/** Clear the search and the status filter, which could hide a new video. */
export function clearFilters() {
  getById("filters").reset();
  listState.scrollY = 0;
}

/** Cancel the pending refresh, whose response is outdated, and poll again after `delayMs`. */
async function restartPolling(delayMs = 0) {
  pollController.abort();
  pollController = new AbortController();
  const signal = AbortSignal.any([viewSignal, pollController.signal]);
  const refreshList = async () => {
    const { q, status } = getById("filters").elements;
    renderEntries(await fetchEntries({ q: q.value.trim(), status: status.value }, signal));
    await loadThumbnails(signal);
  };
  await sleep(delayMs, signal);
  await poll(refreshList, () => listState.videoLimit * REFRESH_MS_PER_VIDEO, showError, signal);
}

/** Fetch `{video, jobs}` for each video that matches `filters` or has a job that does. Only jobs have a status. */
async function fetchEntries(filters, signal) {
  const { videoLimit, jobLimits } = listState;
  const [jobs, uploads] = await Promise.all([
    fetchNewest("jobs", filters, videoLimit, signal),
    filters.status ? { records: [] } : fetchNewest("videos", filters, videoLimit, signal),
  ]);
  const records = [...jobs.records, ...uploads.records];
  records.sort((first, second) => second.created_at.localeCompare(first.created_at));
  const videosById = new Map(
    records.map((record) => record.video ?? record).map((video) => [video.id, video]),
  );
  const videos = [...videosById.values()].slice(0, videoLimit);
  const pendingEntries = videos.map(async (video) => {
    const jobLimit = jobLimits.get(video.id) ?? INITIAL_JOB_LIMIT;
    return { video, jobs: await fetchNewest("jobs", { ...filters, video_id: video.id }, jobLimit, signal) };
  });
  const isFiltered = Boolean(filters.q || filters.status);
  const hasMore = videosById.size > videoLimit || uploads.hasMore || (isFiltered && jobs.hasMore);
  return { entries: await Promise.all(pendingEntries), isFiltered, hasMore };
}

function renderEntries({ entries, isFiltered, hasMore }) {
  const list = getById("videos");
  const filters = getById("filters");
  syncList(list, entries, ({ video }) => video.id, createVideoItem, filters.elements.q);
  for (const [index, { video, jobs }] of entries.entries()) {
    const item = list.children[index];
    setText(
      item.querySelector(".info"),
      joinParts(describeVideo(video), video.created_at && formatDate(video.created_at)),
    );
    setText(item.querySelector(".warning"), video.truncated ? TRUNCATION_WARNING : "");
    renderJobs(item.querySelector("ul"), jobs.records, createJobActions);
    item.querySelector(".more").hidden = !jobs.hasMore;
  }
  getById("library").hidden =
    entries.length === 0 && !isFiltered && !filters.contains(document.activeElement);
  getById("no-match").hidden = entries.length > 0;
  getById("more-videos").hidden = !hasMore;
}

/** Load the missing thumbnails one at a time, since each makes the service open a video. */
async function loadThumbnails(signal) {
  for (const canvas of getById("videos").querySelectorAll("canvas[data-video-id]")) {
    const bitmap = await fetchThumbnail(canvas.dataset.videoId, 0, signal);
    delete canvas.dataset.videoId;
    if (!bitmap) continue;
    Object.assign(canvas, { width: bitmap.width, height: bitmap.height });
    canvas.getContext("2d").drawImage(bitmap, 0, 0);
  }
}

function createVideoItem({ video }) {
  const item = cloneTemplate("video");
  const { jobLimits } = listState;
  item.querySelector("a").href = buildFragment({ video: video.id });
  item.querySelector("b").textContent = getVideoName(video);
  item.querySelector("canvas").dataset.videoId = video.id;
  item.querySelector(".video").append(createActionButton("Delete", () => deleteVideo(video)));
  item.querySelector(".more").onclick = () => {
    jobLimits.set(video.id, 4 * (jobLimits.get(video.id) ?? INITIAL_JOB_LIMIT));
    restartPolling();
  };
  return item;
}

function createJobActions(job) {
  return [
    hasEnded(job)
      ? createActionButton("Delete", () => deleteJob(job))
      : createActionButton("Cancel", () => cancelJob(job)),
  ];
}

/** Create a button that is busy while `action` runs, and then refreshes the list. */
function createActionButton(text, action) {
  const button = createTextButton(text, async () => {
    if (button.ariaBusy) return;
    button.ariaBusy = true;
    try {
      await action();
    } finally {
      button.ariaBusy = null;
    }
    await restartPolling();
  });
  return button;
}
