// The list of targets.

import {
  cloneTemplate,
  createChangeDetector,
  createRemoveButton,
  getById,
  scrollToItem,
  setValue,
  syncList,
} from "../dom.js";
import { getTargetColor, getTargetName } from "../labels.js";

export function mountTargets({ draft, editing }) {
  const list = getById("targets");
  const hasLayoutChanged = createChangeDetector();
  list.replaceChildren();
  getById("add-target").onclick = () => editing.addTarget();

  return function render() {
    const { targets, selectedIndex } = draft;
    const createItem = ({ id }) => createTargetItem(draft, id);
    syncList(list, targets, ({ id }) => id, createItem, getById("add-target"));
    for (const [index, target] of targets.entries())
      renderTargetItem(list.children[index], target, index, index === selectedIndex);
    getById("no-targets").hidden = targets.length > 0;
    if (hasLayoutChanged(selectedIndex, list.scrollHeight, list.clientHeight) && targets.length)
      scrollToItem(list, list.children[selectedIndex]);
  };
}

/** A click or an arrow key selects a target. The focus alone does not. */
function createTargetItem(draft, id) {
  const item = cloneTemplate("target");
  const selectTarget = () => draft.selectTarget(draft.findIndex(id));
  item.append(createRemoveButton("", () => draft.removeTarget(id)));
  item.onclick = ({ target: element }) => {
    if (!element.closest("button")) selectTarget();
  };
  item.oninput = ({ target: input }) => {
    selectTarget();
    if (input.type === "text") draft.setName(id, input.name, input.value);
  };
  return item;
}

/** There can be hundreds of items on each frame of playback, so only what has changed is written. */
function renderTargetItem(item, target, index, isSelected) {
  const [radio, labelInput, classInput, removeButton] = item.children;
  const defaultName = getTargetName(null, index);
  setValue(labelInput, target.label ?? "");
  setValue(classInput, target.class ?? "");
  if (labelInput.placeholder !== defaultName) {
    item.style.setProperty("--target", getTargetColor(index));
    radio.ariaLabel = `Select target ${index + 1}`;
    labelInput.placeholder = defaultName;
    labelInput.ariaLabel = `Name of target ${index + 1}`;
    classInput.ariaLabel = `Class of target ${index + 1}`;
    removeButton.ariaLabel = `Remove target ${index + 1}`;
    removeButton.title = removeButton.ariaLabel;
  }
  if (item.ariaCurrent === String(isSelected)) return;
  item.ariaCurrent = isSelected;
  radio.checked = isSelected;
  for (const control of [labelInput, classInput, removeButton]) control.tabIndex = isSelected ? 0 : -1;
}
