// The details view's plot of the selected target's PSR, below the lanes.

import { getCssValue, resetCanvas } from "../../dom.js";
import { getTargetColor } from "../../labels.js";
import { LEFT_MARGIN } from "./scale.js";

/** The bottom of the axis, and the minimum of its top. */
const MIN_PSR = 2;
const MIN_AXIS_TOP = 20;
const PADDING = 6;

export function drawPsrPlot(canvas, workspace, scale) {
  const { draft } = workspace;
  const context = resetCanvas(canvas);
  const track = workspace.getTrack(draft.selectedTarget);
  context.font = "11px system-ui, sans-serif";
  context.fillStyle = getCssValue("--muted");
  context.fillText("PSR", 6, 15);
  if (!track) return;
  // The axis is logarithmic, so that a weak match is visible next to the very high values of a static scene.
  const axisTop = Math.max(track.maxPsr, MIN_AXIS_TOP);
  const toY = (psr) => {
    const fraction = Math.log(Math.max(psr / MIN_PSR, 1)) / Math.log(axisTop / MIN_PSR);
    return PADDING + (1 - fraction) * (canvas.clientHeight - 2 * PADDING);
  };
  for (let psr = 10; psr <= axisTop; psr *= 10) {
    context.fillStyle = getCssValue("--muted");
    context.fillText(psr, LEFT_MARGIN - 5 - context.measureText(psr).width, toY(psr) + 4);
    context.fillStyle = getCssValue("--line");
    context.fillRect(LEFT_MARGIN, Math.round(toY(psr)), scale.width, 1);
  }

  const curve = new Path2D();
  let isConnected = false;
  for (const { start, end } of scale.listColumns()) {
    const values = track.psr.subarray(start, end + 1).filter((psr) => psr > 0);
    if (values.length) {
      curve[isConnected ? "lineTo" : "moveTo"](scale.toX(start), toY(Math.max(...values)));
      curve.lineTo(scale.toX(start), toY(Math.min(...values)));
    }
    isConnected = values.length > 0;
  }
  Object.assign(context, {
    strokeStyle: getTargetColor(draft.selectedIndex),
    lineWidth: 1.5,
    lineJoin: "bevel",
  });
  context.stroke(curve);
}
