// Properties derived from a job as the API returns it. The library and the editor share them.

import { getAbsentRanges, subtractRanges } from "./keyframes.js";

/** Return whether a job or a rendering has a final status. */
export const hasEnded = ({ status }) => !["queued", "running"].includes(status);

/** Return whether a job tracked every frame that it can. On a truncated video, it fails after the last one. */
export const isFullyTracked = ({ status, error }) =>
  status === "succeeded" || error?.code === "video_truncated";

/** Return the completed fraction of a job or a rendering, or NaN if it is unknown. */
export function getProgressFraction({ status, progress }) {
  return status === "running" && progress.frames_total ? progress.frames_done / progress.frames_total : NaN;
}

/** Return whether every target of `job` has a row on every decodable frame of its video. */
export function coversWholeVideo(job) {
  const frameCount = job.error ? job.progress.frames_done : job.video.frame_count;
  return (
    isFullyTracked(job) &&
    job.plan.start_frame === 0 &&
    job.summary.every(({ frames }) => frames === frameCount)
  );
}

/**
 * Return the spans of `job` that need review, as `{source, start, end, reason}` sorted by `start`. `source` is the
 * target's index in the job. A hidden span has the reason "hidden", and excludes the frames marked "not here".
 */
export function listSpans(job) {
  const toRange = (span) => ({ start: span.start_frame, end: span.end_frame });
  const spans = (job.summary ?? []).flatMap(({ target: source, review_spans, hidden_spans }) => {
    const absentRanges = getAbsentRanges(job.plan.targets[source]);
    const hiddenRanges = hidden_spans.flatMap((span) => subtractRanges(toRange(span), absentRanges));
    return [
      ...review_spans.map((span) => ({ source, ...toRange(span), reason: span.reason ?? "low_confidence" })),
      ...hiddenRanges.map((range) => ({ source, ...range, reason: "hidden" })),
    ];
  });
  return spans.sort((first, second) => first.start - second.start);
}
