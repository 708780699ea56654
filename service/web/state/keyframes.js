// Functions of a target's keyframes, which are sorted by frame. A range is `{start, end}`, both inclusive.

export const containsFrame = ({ start, end }, frame) => start <= frame && frame <= end;

/** Return the keyframe of `target` that starts on `frame`, if any. */
export const findKeyframe = (target, frame) => target?.keyframes.find((keyframe) => keyframe.frame === frame);

/** Return the keyframes of `target` other than "not here". */
export const getBoxKeyframes = (target) => target?.keyframes.filter(({ box }) => box) ?? [];

/** Return the range of each "not here". Without `end_frame`, it lasts until the next keyframe or `lastFrame`. */
export function getAbsentRanges(target, lastFrame = Infinity) {
  return (target?.keyframes ?? []).flatMap(({ frame, box, end_frame: end }, index, keyframes) =>
    box ? [] : { start: frame, end: end ?? (keyframes[index + 1]?.frame ?? lastFrame + 1) - 1 },
  );
}

/** Return whether a "not here" of `target` covers `frame`. */
export function isMarkedAbsent(target, frame) {
  const latest = target?.keyframes.findLast((keyframe) => keyframe.frame <= frame);
  return latest?.box === null && frame <= (latest.end_frame ?? Infinity);
}

/** Return the largest range around `frame` that no keyframe in `keyframes` covers. `frame` must be uncovered. */
export function findFreeRange(keyframes, frame) {
  const previous = keyframes.findLast((keyframe) => keyframe.frame < frame);
  const next = keyframes.find((keyframe) => keyframe.frame > frame);
  return {
    start: previous ? (previous.end_frame ?? previous.frame) + 1 : 0,
    end: next ? next.frame - 1 : Infinity,
  };
}

/** Return `keyframes` with `added` in its position. A "not here" that covered its frame now ends before it. */
export function insertKeyframe(keyframes, added) {
  const earlier = keyframes
    .filter(({ frame }) => frame < added.frame)
    .map((keyframe) =>
      keyframe.end_frame >= added.frame ? { ...keyframe, end_frame: added.frame - 1 } : keyframe,
    );
  return [...earlier, added, ...keyframes.filter(({ frame }) => frame > added.frame)];
}

/** Return the parts of `range` that are outside the sorted `excludedRanges`. */
export function subtractRanges(range, excludedRanges) {
  const parts = [];
  let { start } = range;
  for (const excluded of excludedRanges) {
    parts.push({ start, end: Math.min(excluded.start - 1, range.end) });
    start = Math.max(start, excluded.end + 1);
  }
  return [...parts, { start, end: range.end }].filter((part) => part.start <= part.end);
}
