// The controls above the frame: the editing mode with its hint, undo and zoom.

import { getProfileError } from "../api/heartbeat.js";
import { getById, setMessage, setText } from "../dom.js";
import { getTargetName, truncateText } from "../labels.js";

const MAX_NAME_LENGTH = 20;

export function mountToolbar(workspace) {
  const { draft, editing, segmentation, viewport } = workspace;
  getById("mode").onchange = ({ target: radio }) => editing.setMode(radio.value);
  getById("exclude").onclick = () => {
    segmentation.isPositive = !segmentation.isPositive;
    workspace.onchange();
  };
  getById("undo").onclick = () => editing.undo();
  getById("redo").onclick = () => editing.redo();
  getById("zoom-in").onclick = () => viewport.zoomIn(editing.initialBox);
  getById("zoom-out").onclick = () => viewport.zoomOut();
  getById("reset-zoom").onclick = () => viewport.resetZoom();

  return function render() {
    for (const radio of getById("mode").elements) radio.checked = radio.value === editing.mode;
    getById("exclude").hidden = !segmentation.prompt && segmentation.isPositive;
    getById("exclude").ariaPressed = !segmentation.isPositive;
    getById("undo").disabled = !draft.canUndo;
    getById("redo").disabled = !draft.canRedo;
    getById("zoom-out").disabled = viewport.zoom === 1;
    getById("reset-zoom").hidden = viewport.zoom === 1;
    setText(getById("reset-zoom"), `${viewport.zoom.toFixed(1)}× · Fit`);
    setMessage(getById("hint"), getHint(workspace));
  };
}

/** Describe what a gesture on the frame will do. */
function getHint(workspace) {
  const { draft, editing } = workspace;
  const target = draft.selectedTarget;
  const name = truncateText(getTargetName(target, Math.max(draft.selectedIndex, 0)), MAX_NAME_LENGTH);
  const hasBox = Boolean(workspace.getRow(target)?.box);
  if (editing.mode === "select")
    return hasBox ? `Drag to move or resize ${name}. Click a box to select it.` : "Click a box to select it.";
  if (editing.mode === "click")
    return getClickHint(workspace.segmentation, target ? name : "the object to track");
  if (!target) return "Drag a box around the object to track.";
  return hasBox ? `Drag to redraw the box of ${name}.` : `Drag a box around ${name}.`;
}

function getClickHint({ prompt, isPositive }, name) {
  if (getProfileError("deep")) return "Clicking needs the model: run `keepsight model` on the server.";
  if (prompt?.isPending) return "Finding the outline…";
  if (!isPositive) return `Click a part to exclude from ${name}.`;
  return prompt ? `Click a part to add to ${name}.` : `Click ${name}.`;
}
