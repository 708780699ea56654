// The timeline: a filmstrip above one lane for each target, and the PSR plot of the details view.

import { createChangeDetector, getById, getCssValue } from "../../dom.js";
import { clamp } from "../../geometry.js";
import { Filmstrip } from "./filmstrip.js";
import { drawLanes, LANE_HEIGHT } from "./lanes.js";
import { drawPsrPlot } from "./psr.js";
import { LEFT_MARGIN, TimeScale } from "./scale.js";

/** A press within this many CSS pixels of a narrow span snaps to it. */
const SNAP_TOLERANCE = { mouse: 4, touch: 12 };

export function mountTimeline(workspace, signal) {
  const { draft, player } = workspace;
  const timeline = getById("timeline");
  const scroller = getById("lane-scroller");
  const scale = new TimeScale();
  const filmstrip = new Filmstrip(workspace, scale, signal);
  const hasFrameChanged = createChangeDetector();
  const hasSelectionChanged = createChangeDetector();
  const hasContentChanged = createChangeDetector();
  listenForPointer(workspace, scale, signal);
  scroller.onscroll = () => workspace.onchange();

  return function render() {
    const { frame, lastFrame } = player;
    const { result, showsDetails } = workspace;
    scale.resize(timeline.clientWidth, lastFrame);
    if (hasFrameChanged(frame)) scale.revealFrame(frame);
    timeline.style.setProperty("--lanes-height", `${Math.max(draft.targets.length, 1) * LANE_HEIGHT}px`);
    getById("psr-plot").hidden = !showsDetails;
    if (hasSelectionChanged(draft.selectedIndex)) {
      const top = draft.selectedIndex * LANE_HEIGHT;
      scroller.scrollTop = clamp(scroller.scrollTop, top + LANE_HEIGHT - scroller.clientHeight, top);
    }
    const appearance = [
      scale.firstFrame,
      scale.frameSpan,
      scale.width,
      scroller.clientHeight,
      getCssValue("--line"),
    ];
    const content = [
      draft.targets,
      draft.selectedIndex,
      result,
      result?.revision,
      scroller.scrollTop,
      showsDetails,
    ];
    filmstrip.render(appearance);
    if (hasContentChanged(...appearance, ...content)) {
      drawLanes(getById("lanes"), workspace, scale, scroller.scrollTop);
      if (showsDetails) drawPsrPlot(getById("psr-plot"), workspace, scale);
    }
    getById("playhead").style.translate = `${scale.toX(frame)}px`;
    Object.assign(timeline, {
      ariaValueMax: lastFrame,
      ariaValueNow: frame,
      ariaValueText: `Frame ${frame}`,
    });
  };
}

/** A press or a drag seeks, a lane that was pressed becomes selected, and the wheel zooms. */
function listenForPointer(workspace, scale, signal) {
  const { draft, player, review } = workspace;
  const timeline = getById("timeline");
  const scroller = getById("lane-scroller");
  const laneArea = scroller.firstElementChild;
  const listen = (type, handler) => timeline.addEventListener(type, handler, { signal, passive: false });
  const getX = (event) => event.clientX - timeline.getBoundingClientRect().left;
  let pressedIndex;
  let isScrubbing = false;

  function seekToPointer(event) {
    const tolerance = (SNAP_TOLERANCE[event.pointerType] ?? SNAP_TOLERANCE.mouse) * scale.framesPerPixel;
    player.seek(snapToSpan(scale.toFrame(getX(event)), review.getTargetSpans(pressedIndex), tolerance));
  }
  listen("pointerdown", (event) => {
    const isOnScrollbar = event.target === scroller;
    if (isOnScrollbar) return;
    const isOnLane = event.target === laneArea;
    pressedIndex = isOnLane ? Math.floor(event.offsetY / LANE_HEIGHT) : draft.selectedIndex;
    isScrubbing = !isOnLane || getX(event) > LEFT_MARGIN - SNAP_TOLERANCE.mouse;
    timeline.setPointerCapture(event.pointerId);
    if (isScrubbing) seekToPointer(event);
  });
  listen(
    "pointermove",
    (event) => isScrubbing && timeline.hasPointerCapture(event.pointerId) && seekToPointer(event),
  );
  // A swipe that scrolls the lanes ends with "pointercancel", so it selects nothing.
  listen(
    "pointerup",
    (event) => timeline.hasPointerCapture(event.pointerId) && draft.selectTarget(pressedIndex),
  );
  listen("wheel", (event) => {
    if (scroller.contains(event.target) && scroller.scrollHeight > scroller.clientHeight) return;
    event.preventDefault();
    scale.zoomBy(Math.exp(-clamp(event.deltaY, -100, 100) / 250), getX(event));
    scale.scrollTo(scale.firstFrame + event.deltaX * scale.framesPerPixel);
    workspace.onchange();
  });
}

/** Return the nearest frame of a narrow span within `tolerance` frames of `frame`, or else `frame`. */
function snapToSpan(frame, spans, tolerance) {
  const getGap = (other) => Math.abs(other - frame);
  const [nearest] = spans
    .filter(({ start, end }) => end + 1 - start < 2 * tolerance)
    .map(({ start, end }) => clamp(frame, start, end))
    .sort((first, second) => getGap(first) - getGap(second));
  return getGap(nearest) <= tolerance ? nearest : frame;
}
