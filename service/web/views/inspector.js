// The selected target on the current frame: its state, its box or its "not here" range, and its keyframes.

import {
  createElement,
  createRemoveButton,
  createTextButton,
  getById,
  setText,
  setValue,
  syncList,
} from "../dom.js";
import { clamp } from "../geometry.js";
import { formatFrames, formatRange } from "../labels.js";
import { getAbsentRanges, getBoxKeyframes } from "../state/keyframes.js";
import { findRangeError } from "../state/validation.js";

const STATE_LABELS = {
  keyframe: "Your box",
  absent: "Not here",
  tracked: "Tracked",
  occluded: "Hidden: the box is an estimate",
  lost: "Lost: the box is the last estimate",
};
const MAX_CHIPS = 6;

export function mountInspector(workspace) {
  const { draft, editing, player } = workspace;
  const showInputError = (message) => setText(getById("input-error"), message ?? "");
  const renderRange = mountRangeEditor(workspace, showInputError);
  showInputError("");
  // Each keystroke is applied immediately, so no pending text can reach a target that is selected later.
  getById("box").oninput = ({ target: { name, valueAsNumber: value } }) => {
    if (Number.isFinite(value))
      showInputError(editing.setBox({ ...editing.initialBox, [name]: value }, name));
  };
  let renderedPosition;

  return function render() {
    const target = draft.selectedTarget;
    const position = `${target?.id} ${player.frame}`;
    if (position !== renderedPosition) showInputError("");
    renderedPosition = position;
    getById("inspector").hidden = !target;
    const row = workspace.getRow(target);
    setText(getById("row-state"), describeRow(row, workspace));
    getById("box").hidden = row?.state === "absent";
    for (const input of getById("box").elements)
      setValue(input, row?.box ? Number(row.box[input.name].toFixed(1)) : "");
    renderRange();
    const getKey = ({ start, end, isAbsent }) => [start, end, isAbsent].join();
    const createItem = (chip) => createChip(workspace, chip);
    syncList(getById("keyframes"), listChips(target, player), getKey, createItem, getById("add-target"));
  };
}

/** Bind the fields of the "not here" range at or before the current frame, and return their render function. */
function mountRangeEditor(workspace, showInputError) {
  const { draft, editing, player } = workspace;
  const fieldset = getById("absent-range");
  const { start: startInput, end: endInput } = fieldset.elements;
  // The fields apply on "change", by which time a click may have moved the playhead or the selection.
  let rendered;

  /** Change the `bound`, "start" or "end", to `frame`, and show that frame. */
  function setBound(bound, frame) {
    const { target, range: oldRange } = rendered;
    const range = { ...oldRange, [bound]: frame };
    const error = findRangeError(range, target, oldRange.start, player.lastFrame);
    showInputError(error);
    if (error) return;
    const keyframe = { frame: range.start, box: null, end_frame: range.end };
    draft.setKeyframe(target.id, keyframe, { replacedFrame: oldRange.start });
    player.seek(frame);
  }
  fieldset.onchange = ({ target: input }) => setBound(input.name, input.valueAsNumber);
  getById("end-range").onclick = () => setBound("end", player.frame);

  return function render() {
    const range = editing.precedingAbsentRange;
    fieldset.hidden = !range;
    if (!range) return;
    rendered = { target: draft.selectedTarget, range };
    setValue(startInput, range.start);
    setValue(endInput, range.end);
    getById("end-range").disabled = range.end === player.frame;
    setText(getById("end-range"), `End at ${player.frame}`);
  };
}

function describeRow(row, { draft, result }) {
  if (!getBoxKeyframes(draft.selectedTarget).length) return "No box yet";
  if (row) return STATE_LABELS[row.state];
  return result && draft.needsTracking ? "Not tracked on this frame yet" : "No box on this frame";
}

/** Return `{start, end, isAbsent}` for the keyframes of `target` that are nearest to the playhead. */
function listChips(target, player) {
  const boxChips = getBoxKeyframes(target).map(({ frame }) => ({
    start: frame,
    end: frame,
    isAbsent: false,
  }));
  const absentChips = getAbsentRanges(target, player.lastFrame).map((range) => ({
    ...range,
    isAbsent: true,
  }));
  const chips = [...boxChips, ...absentChips].sort((first, second) => first.start - second.start);
  const nextIndex = chips.findLastIndex(({ start }) => start <= player.frame) + 1;
  const firstIndex = clamp(nextIndex - MAX_CHIPS / 2, 0, chips.length - MAX_CHIPS);
  return chips.slice(firstIndex, firstIndex + MAX_CHIPS);
}

function createChip(workspace, chip) {
  const text = `${chip.isAbsent ? "Not here" : "Frame"} ${formatRange(chip)}`;
  const removeLabel = `Remove ${chip.isAbsent ? "“not here” from" : "the box on"} ${formatFrames(chip)}`;
  return createElement(
    "span",
    { className: "keyframe-chip" },
    createTextButton(text, () => workspace.goTo(chip.start)),
    createRemoveButton(removeLabel, () => workspace.draft.removeKeyframe(chip.start)),
  );
}
