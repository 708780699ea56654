// One timeline lane for each target: its name, its tracked frames, its spans and its keyframes.

import { getCssValue, resetCanvas } from "../../dom.js";
import { getTargetColor, getTargetName } from "../../labels.js";
import { getAbsentRanges, getBoxKeyframes } from "../../state/keyframes.js";
import { LEFT_MARGIN } from "./scale.js";

export const LANE_HEIGHT = 22;
const SPAN_HEIGHT = 16;
const TRACK_HEIGHT = 3;
const MIN_SPAN_WIDTH = 2;
const HIDDEN_STATES = ["occluded", "lost", "absent"];

/** Draw the lanes that are visible at the vertical offset `scrollTop`. */
export function drawLanes(canvas, workspace, scale, scrollTop) {
  const context = resetCanvas(canvas);
  const columns = scale.listColumns();
  const endIndex = Math.min((scrollTop + canvas.clientHeight) / LANE_HEIGHT, workspace.draft.targets.length);
  for (let index = Math.floor(scrollTop / LANE_HEIGHT); index < endIndex; index++) {
    context.save();
    context.translate(0, index * LANE_HEIGHT - scrollTop);
    drawLaneHeader(context, workspace.draft, index);
    clipToColumns(context, LEFT_MARGIN - 6, scale.width + 12);
    drawLane(context, workspace, scale, columns, index);
    context.restore();
  }
}

function clipToColumns(context, x, width) {
  context.beginPath();
  context.rect(x, 0, width, LANE_HEIGHT);
  context.clip();
}

function drawLaneHeader(context, draft, index) {
  const isSelected = index === draft.selectedIndex;
  context.fillStyle = `${getTargetColor(index)}22`;
  if (isSelected) context.fillRect(0, 0, context.canvas.clientWidth, LANE_HEIGHT);
  context.save();
  clipToColumns(context, 0, LEFT_MARGIN - 8);
  context.font = `${isSelected ? 600 : 400} 11px system-ui, sans-serif`;
  context.fillStyle = getCssValue(isSelected ? "--text" : "--muted");
  context.fillText(getTargetName(draft.targets[index], index), 6, 15);
  context.restore();
}

function drawLane(context, workspace, scale, columns, index) {
  const { draft, review, player } = workspace;
  const target = draft.targets[index];
  const track = workspace.getTrack(target);
  const color = getTargetColor(index);
  const fillRanges = (ranges, fillStyle, height = SPAN_HEIGHT) => {
    context.beginPath();
    for (const { start, end } of ranges) {
      const left = Math.round(scale.toX(start - 0.5));
      const width = Math.max(Math.round(scale.toX(end + 0.5)) - left, MIN_SPAN_WIDTH);
      context.rect(left, (LANE_HEIGHT - height) / 2, width, height);
    }
    context.fillStyle = fillStyle;
    context.fill();
  };

  // A column takes its most severe state, so that one hidden frame among thousands is still visible.
  const columnsByState = Object.groupBy(columns, (column) => {
    const state = track?.getWorstState(column);
    return state === "absent" ? workspace.getRow(target, column.start)?.state : state;
  });
  const reviewSpans = review.getTargetSpans(index).filter(({ reason }) => !HIDDEN_STATES.includes(reason));
  fillRanges(columnsByState.tracked ?? [], color, TRACK_HEIGHT);
  fillRanges(reviewSpans, getCssValue("--review"));
  for (const state of HIDDEN_STATES) fillRanges(columnsByState[state] ?? [], getCssValue(`--${state}`));
  fillRanges(getAbsentRanges(target, player.lastFrame), getCssValue("--absent"));

  Object.assign(context, { fillStyle: color, strokeStyle: getCssValue("--surface"), lineWidth: 1.5 });
  for (const { frame } of getBoxKeyframes(target)) {
    const diamond = new Path2D(`M${scale.toX(frame)},${LANE_HEIGHT / 2 - 6}l6,6 -6,6 -6,-6z`);
    context.fill(diamond);
    context.stroke(diamond);
  }
}
