// The canvas that shows the frame and its boxes.

import { getById, resetCanvas, setText } from "../dom.js";
import { clamp, getArea, measureIntersection } from "../geometry.js";
import { getTargetColor, getTargetName, joinParts, truncateText } from "../labels.js";
import { Gestures } from "./gestures.js";

const HIDDEN_STATE_LABELS = { occluded: "hidden", lost: "lost" };
const MAX_CAPTION_LENGTH = 28;
const CAPTION_HEIGHT = 19;
const CAPTION_GAP = 6;
const MAX_CAPTION_STACK = 3;
/** From this many screen pixels per video pixel, pixels are drawn as squares. */
const PIXELATED_SCALE = 6;

export function mountStage(workspace, signal) {
  const { video, player, viewport } = workspace;
  const canvas = getById("frame-canvas");
  const gestures = new Gestures(canvas, workspace, signal);
  canvas.parentElement.style.setProperty("--aspect", (video.width * video.pixel_aspect) / video.height);

  return function render() {
    viewport.size = { width: canvas.clientWidth, height: canvas.clientHeight };
    canvas.ariaBusy = player.isLoading;
    setText(getById("waiting"), `Waiting for frame ${player.frame}…`);
    gestures.dropStaleDrag();
    const context = resetCanvas(canvas);
    if (!player.displayed) return;

    const bounds = viewport.toScreen({ x: 0, y: 0, width: video.width, height: video.height });
    context.imageSmoothingEnabled = viewport.scale.x < PIXELATED_SCALE;
    context.imageSmoothingQuality = player.isPlaying ? "low" : "high";
    context.drawImage(player.displayed.bitmap, bounds.x, bounds.y, bounds.width, bounds.height);
    drawBoxes(context, workspace, gestures.draggedBox);
    if (workspace.segmentation.prompt && !player.isLoading) drawPrompt(context, workspace);
    if (gestures.crosshair) drawCrosshair(context, viewport.toScreen(gestures.crosshair));
  };
}

function drawBoxes(context, { displayedBoxes, draft, editing, player, viewport }, draggedBox) {
  const selectedIndex = Math.max(draft.selectedIndex, 0);
  const others = displayedBoxes.filter(({ index }) => index !== selectedIndex);
  const selected = draggedBox
    ? { index: selectedIndex, box: draggedBox }
    : displayedBoxes.find(({ index }) => index === selectedIndex);
  const rows = selected ? [...others, selected] : others;
  for (const row of rows) {
    const outline = viewport.toScreen(row.box);
    context.setLineDash(row.state in HIDDEN_STATE_LABELS ? [6, 5] : []);
    strokeWithHalo(context, createRectPath(outline), getTargetColor(row.index), row === selected ? 3 : 1.5);
  }
  context.setLineDash([]);
  // The selected target's caption is placed first, and no other caption covers it or its box.
  const occupiedAreas = [];
  for (const { index, box, state } of rows.toReversed()) {
    const name = truncateText(getTargetName(draft.targets[index], index), MAX_CAPTION_LENGTH);
    const text = joinParts(name, HIDDEN_STATE_LABELS[state]);
    drawCaption(context, viewport.toScreen(box), text, getTargetColor(index), occupiedAreas);
    if (index === selectedIndex) occupiedAreas.push(viewport.toScreen(box));
  }
  if (selected && editing.mode === "select" && !player.isPlaying)
    drawHandles(context, viewport.toScreen(selected.box), getTargetColor(selectedIndex));
}

function createRectPath({ x, y, width, height }) {
  const path = new Path2D();
  path.rect(x, y, width, height);
  return path;
}

function strokeWithHalo(context, path, color, lineWidth) {
  Object.assign(context, { strokeStyle: "#fffc", lineWidth: lineWidth + 2 }).stroke(path);
  Object.assign(context, { strokeStyle: color, lineWidth }).stroke(path);
}

/** Draw `text` at the free position nearest to `outline`, if there is one, and add it to `occupiedAreas`. */
function drawCaption(context, outline, text, color, occupiedAreas) {
  const { clientWidth, clientHeight } = context.canvas;
  context.font = "600 12px system-ui, sans-serif";
  const width = context.measureText(text).width + 12;
  const x = clamp(outline.x - 1, Math.min(outline.x + outline.width, 0), Math.max(clientWidth - width, 0));
  const candidateYs = Array.from({ length: MAX_CAPTION_STACK }, (_, level) => {
    const distance = CAPTION_GAP + level * (CAPTION_HEIGHT + 2);
    return [outline.y - distance - CAPTION_HEIGHT, outline.y + outline.height + distance];
  });
  const area = [...candidateYs.flat(), Math.max(outline.y, 0) + CAPTION_GAP]
    .filter((y) => y >= 0 && y + CAPTION_HEIGHT <= clientHeight)
    .map((y) => ({ x, y, width, height: CAPTION_HEIGHT }))
    .find((candidate) => !occupiedAreas.some((other) => getArea(measureIntersection(candidate, other))));
  if (!area || outline.x > clientWidth || outline.x + outline.width < 0) return;
  occupiedAreas.push(area);
  context.fillStyle = color;
  context.beginPath();
  context.roundRect(area.x, area.y, area.width, area.height, 4);
  context.fill();
  context.fillStyle = "#fff";
  context.fillText(text, area.x + 6, area.y + 14);
}

function drawHandles(context, { x, y, width, height }, color) {
  Object.assign(context, { fillStyle: "#fff", strokeStyle: color, lineWidth: 2 });
  for (const cornerX of [x, x + width]) {
    for (const cornerY of [y, y + height]) {
      context.fillRect(cornerX - 4, cornerY - 4, 8, 8);
      context.strokeRect(cornerX - 4, cornerY - 4, 8, 8);
    }
  }
}

/** Draw the mask and the points of Click mode. A positive point has a plus sign, and a negative one a minus. */
function drawPrompt(context, { segmentation, draft, viewport }) {
  const { points, polygons = [] } = segmentation.prompt;
  context.beginPath();
  for (const polygon of polygons) {
    for (const [index, [x, y]] of polygon.entries()) {
      const vertex = viewport.toScreen({ x, y });
      context[index ? "lineTo" : "moveTo"](vertex.x, vertex.y);
    }
  }
  context.fillStyle = `${getTargetColor(draft.selectedIndex)}66`;
  context.fill();
  for (const point of points) {
    const { x, y } = viewport.toScreen(point);
    const sign = new Path2D(`M${x - 6},${y}h12${point.positive ? `M${x},${y - 6}v12` : ""}`);
    strokeWithHalo(context, sign, point.positive ? "#0b7a3b" : "#c22f2f", 3);
  }
}

function drawCrosshair(context, { x, y }) {
  strokeWithHalo(context, new Path2D(`M${x - 12},${y}h24M${x},${y - 12}v24`), "#000", 1);
}
