// The list of spans that need review, with the reason for each, and the buttons that step through it.

import { createChangeDetector, createElement, getById, scrollToItem, setText, syncList } from "../dom.js";
import { formatCount, formatFrames, formatRange, getTargetColor, getTargetName } from "../labels.js";
import { containsFrame } from "../state/keyframes.js";

export const REASONS = {
  low_confidence: { label: "Uncertain", explanation: "The match is weak, so the box may be wrong." },
  target_overlap: {
    label: "Overlap",
    explanation: "Two targets share one box, so one may follow the wrong object.",
  },
  pass_disagreement: {
    label: "Passes differ",
    explanation: "Forward and backward tracking gave different boxes.",
  },
  occluded: { label: "Hidden", explanation: "The target was not found, so the box is an estimate." },
  lost: { label: "Lost", explanation: "The target was lost, so it could be anywhere." },
  absent: {
    label: "Not tracked",
    explanation: "This job has no box here, although you did not mark these frames.",
  },
};

export function mountReview(workspace) {
  const { review, draft, player } = workspace;
  const list = getById("spans");
  const haveSpansChanged = createChangeDetector();
  let currentItem;
  list.replaceChildren();
  getById("start-review").onclick = () => review.visitNext();
  getById("next-span").onclick = () => review.visitNext();
  getById("previous-span").onclick = () => review.visitPrevious();

  return function render() {
    const { spans, currentSpan } = review;
    const startButton = getById("start-review");
    getById("review").hidden = spans.length === 0;
    startButton.hidden = spans.length === 0;
    startButton.classList.toggle("primary", !draft.isModified);
    setText(startButton, review.hasStarted ? "Next span" : `Check ${formatCount(spans.length, "span")}`);
    const advisedSpan = !player.isPlaying && currentSpan;
    setText(getById("span-advice"), advisedSpan ? getAdvice(advisedSpan, workspace) : "");
    // On a narrow screen the list is below the fold, so the footer repeats the reason.
    setText(getById("span-reason"), advisedSpan ? REASONS[advisedSpan.reason].explanation : "");
    if (haveSpansChanged(spans)) {
      const entries = spans.map((span) => describeSpan(span, draft.targets[span.index]));
      syncList(list, entries, JSON.stringify, (entry) =>
        createSpanItem(entry, () => review.visitSpan(entry)),
      );
    }
    const item = list.children[spans.indexOf(currentSpan)];
    if (item === currentItem) return;
    currentItem?.removeAttribute("aria-current");
    currentItem = item;
    if (!item) return;
    item.ariaCurrent = true;
    scrollToItem(list, item);
  };
}

/** The advice names the exact range that "Not here" marks, because a blur leaves those frames unblurred. */
function getAdvice(span, { editing }) {
  const { explanation } = REASONS[span.reason];
  const range = editing.notHereRange;
  if (!range || editing.currentAbsentRange) return "Track again to apply your change.";
  const condition = `only if it is out of view throughout ${formatFrames(range)}`;
  return `${explanation} If you see it, draw its box. Press Not here ${condition}.`;
}

function describeSpan(span, target) {
  const isEdited = target.keyframes.some(({ frame }) => containsFrame(span, frame));
  return {
    ...span,
    name: getTargetName(target, span.index),
    label: isEdited ? "Edited" : REASONS[span.reason].label,
  };
}

function createSpanItem(entry, onclick) {
  const button = createElement(
    "button",
    { type: "button", className: "borderless", onclick },
    createElement("bdi", {}, entry.name),
    createElement("small", {}, entry.label),
    createElement("span", { className: "numeric" }, formatRange(entry)),
  );
  button.style.setProperty("--target", getTargetColor(entry.index));
  return createElement("li", {}, button);
}
