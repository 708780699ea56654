// Display names, colors and number formats. Rendered overlays use the same target names and colors.

// biome-ignore format: two rows of six
export const TARGET_COLORS = [
  "#e8368f", "#1f8fff", "#18a957", "#f07818", "#9b5cf6", "#0aa5b8",
  "#e5484d", "#a39200", "#4f5bd5", "#a0623a", "#c13fd1", "#5f7f95",
];

export const TRUNCATION_WARNING = "The file is truncated: the end of the video is missing.";

const DATE_FORMAT = new Intl.DateTimeFormat("en", { dateStyle: "medium", timeStyle: "short" });

export const getTargetColor = (index) => TARGET_COLORS[index % TARGET_COLORS.length];
export const getTargetName = (target, index) => target?.label || `Target ${index + 1}`;
export const getJobTitle = (job) => job.plan.targets.map(getTargetName).join(", ");
export const getShortId = ({ id }) => id.slice(0, 8);
export const getVideoName = (video) => video.name || "Untitled video";

export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const formatDate = (timestamp) => DATE_FORMAT.format(new Date(timestamp));
export const formatRange = ({ start, end }) => (start === end ? `${start}` : `${start}–${end}`);
export const formatFrames = (range) => `frame${range.start === range.end ? "" : "s"} ${formatRange(range)}`;

/** Join the truthy `parts` into one line. */
export const joinParts = (...parts) => parts.filter(Boolean).join(" · ");

/** Return `text` cut to `maxLength` characters, with an ellipsis if it was longer. */
export function truncateText(text, maxLength) {
  const characters = [...text];
  return characters.length > maxLength ? `${characters.slice(0, maxLength - 1).join("")}…` : text;
}

/** Format `seconds` as 0:05.33, with hours if there are any. */
export function formatTime(seconds) {
  const text = new Date(Math.round(seconds * 100) * 10).toISOString().slice(11, 22);
  return text.replace(/^00:0?/, "");
}

/** Describe a video's size, and its frame rate and frame count if they are known. */
export function describeVideo({ width, height, fps, frame_count: frameCount }) {
  return joinParts(
    `${width} × ${height}`,
    fps && `${Number(fps.toFixed(2))} fps`,
    frameCount && formatCount(frameCount, "frame"),
  );
}

/** Describe a plan's profile, direction and frame range. */
export function describeSettings({ profile, direction, start_frame: start, end_frame: end }) {
  const range = (start > 0 || end !== null) && `frames ${start} to ${end ?? "last"}`;
  return joinParts(profile, direction === "both" ? "both ways" : direction, range);
}

/** Describe a job's progress, or why it stopped. */
export function describeOutcome({ status, error, progress, damaged_packets: damagedCount }) {
  const { frames_done: done, frames_total: total } = progress;
  const doneText = formatCount(done, "frame");
  const progressText = total ? `${done.toLocaleString("en")} of ${formatCount(total, "frame")}` : doneText;
  if (error) return error.detail;
  if (status === "queued") return "Waiting for a worker.";
  if (status === "running") return progressText;
  if (status === "cancelled")
    return done ? `Stopped after ${progressText}, which are kept.` : "No frame was tracked.";
  return joinParts(doneText, damagedCount && `${formatCount(damagedCount, "damaged packet")} skipped`);
}
