// The plan that the user is editing, with its selected target and its undo history.

import { insertKeyframe } from "./keyframes.js";
import { loadState, saveState } from "./storage.js";

const DEFAULT_SETTINGS = {
  profile: "standard",
  direction: "both",
  start_frame: 0,
  end_frame: null,
  hindsight: null,
};

/**
 * The state, `{settings, targets, selectedId}`, is immutable, so the history shares it. A target is the API's,
 * plus an `id` that is stable across removals, undo and submission. Consecutive edits with the same `mergeKey`,
 * such as the keystrokes in one field, form one undo step.
 */
export class Draft {
  onchange = () => {};
  #state;
  #undoStack = [];
  #redoStack = [];
  #nextId;
  /** The id of the job, or of the video if there is no job. */
  #storageId;
  /** The snapshot that the job was created from, and that of the current state. */
  #jobSnapshot;
  #snapshot;

  /** Load the stored edits of `job`, or of the video if `job` is null. Without any, load the job's plan. */
  constructor(videoId, job) {
    const { targets = [], ...settings } = job?.plan ?? {};
    this.#storageId = job?.id ?? videoId;
    this.#nextId = targets.length;
    this.#load({ settings, targets: targets.map((target, source) => ({ ...target, source })) });
    this.#jobSnapshot = this.#snapshot;
    const stored = loadState("draft", this.#storageId);
    if (stored) this.#load(stored);
  }

  get settings() {
    return this.#state.settings;
  }

  get targets() {
    return this.#state.targets;
  }

  /** -1 if there are no targets. */
  get selectedIndex() {
    return this.findIndex(this.#state.selectedId);
  }

  get selectedTarget() {
    return this.targets[this.selectedIndex];
  }

  /** The plan in the API's format. */
  get plan() {
    return { ...this.settings, targets: this.targets.map(({ id, ...target }) => target) };
  }

  /** The current plan for `rebase`: the target ids in order, and its names and the rest as comparable JSON. */
  get snapshot() {
    return this.#snapshot;
  }

  /** Whether the plan differs from the job's in more than labels and classes. */
  get needsTracking() {
    return this.#snapshot.trackingJson !== this.#jobSnapshot.trackingJson;
  }

  /** Whether the plan differs from the job's. */
  get isModified() {
    return this.needsTracking || this.#snapshot.namesJson !== this.#jobSnapshot.namesJson;
  }

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  get canRedo() {
    return this.#redoStack.length > 0;
  }

  findIndex(id) {
    return this.targets.findIndex((target) => target.id === id);
  }

  /** Return the index of `target` in the job, or null if the job does not have it. */
  getSource(target) {
    const source = this.#jobSnapshot.ids.indexOf(target?.id);
    return source < 0 ? null : source;
  }

  /** Return the index in the draft of the job's target `source`, or -1 if it was removed. */
  findIndexOfSource(source) {
    return this.findIndex(this.#jobSnapshot.ids[source]);
  }

  /** Select the target at `index`, if there is one. */
  selectTarget(index) {
    const id = this.targets[index]?.id;
    if (id !== undefined && id !== this.#state.selectedId) this.#setState({ ...this.#state, selectedId: id });
  }

  /** Add a target and select it. `keyframe`, which is optional, is its first. */
  addTarget(keyframe) {
    const target = { id: this.#nextId++, label: null, keyframes: keyframe ? [roundBox(keyframe)] : [] };
    this.#applyEdit(
      { targets: [...this.targets, target], selectedId: target.id },
      { frame: keyframe?.frame },
    );
  }

  removeTarget(id) {
    const targets = this.targets.filter((target) => target.id !== id);
    const successor = targets[this.selectedIndex] ?? targets.at(-1);
    const { selectedId } = this.#state;
    this.#applyEdit({ targets, selectedId: selectedId === id ? successor?.id : selectedId });
  }

  /** Set the `field`, "label" or "class", of the target `id`. */
  setName(id, field, text) {
    const value = text.trim() || (field === "label" ? null : undefined);
    this.#editTarget(id, { [field]: value }, { mergeKey: field });
  }

  /** Give the target `id` a `keyframe` in the API's format, and remove its keyframe on `replacedFrame`. */
  setKeyframe(id, keyframe, { mergeKey, replacedFrame } = {}) {
    const { frame } = keyframe;
    const target = this.targets[this.findIndex(id)];
    const others = target.keyframes.filter((other) => other.frame !== replacedFrame);
    const changes = { keyframes: insertKeyframe(others, roundBox(keyframe)) };
    // A batch can give a target its own frame range, which the page does not show.
    if (frame < target.start_frame) changes.start_frame = undefined;
    if ((keyframe.end_frame ?? frame) > (target.end_frame ?? Infinity)) changes.end_frame = undefined;
    this.#editTarget(id, changes, { frame, mergeKey: mergeKey && `${mergeKey} ${frame}` });
  }

  /** Remove the selected target's keyframe that starts on `frame`, if it has one. */
  removeKeyframe(frame) {
    const target = this.selectedTarget;
    if (!target) return;
    const keyframes = target.keyframes.filter((keyframe) => keyframe.frame !== frame);
    this.#editTarget(target.id, { keyframes }, { frame });
  }

  /** Apply `changes` to the settings, and remove the targets' overrides of the same settings. */
  updateSettings(changes, mergeKey) {
    const settings = { ...this.settings, ...changes, ...("profile" in changes && { hindsight: null }) };
    const cleared = Object.fromEntries(Object.keys(changes).map((name) => [name, undefined]));
    const targets = this.targets.map((target) => ({ ...target, ...cleared }));
    this.#applyEdit({ settings, targets }, { mergeKey });
  }

  /** Revert the last edit, and return the frame that it was made on, if any. */
  undo() {
    return this.#moveHistoryStep(this.#undoStack, this.#redoStack, "before");
  }

  /** Reapply the last reverted edit, and return the frame that it was made on, if any. */
  redo() {
    return this.#moveHistoryStep(this.#redoStack, this.#undoStack, "after");
  }

  /**
   * Attach the draft to `job`, which was created from `snapshot`. Later edits and the history are kept. The stored
   * edits of a previous job are removed. Those of a video are kept for when it is opened again.
   */
  rebase(job, snapshot) {
    if (this.#jobSnapshot.ids.length) saveState("draft", this.#storageId, null);
    this.#storageId = job.id;
    this.#jobSnapshot = snapshot;
    this.#setState(this.#state);
  }

  /** Load the stored format, in which a target has its `source`, and `selected` is an index. */
  #load({ settings, targets: storedTargets, selected = 0 }) {
    const targets = storedTargets.map(({ source, ...target }) => ({
      id: source ?? this.#nextId++,
      ...target,
    }));
    this.#state = {
      settings: { ...DEFAULT_SETTINGS, ...settings },
      targets,
      selectedId: targets[selected]?.id,
    };
    this.#snapshot = createSnapshot(this.#state);
  }

  #editTarget(id, changes, options) {
    const targets = this.targets.map((target) => (target.id === id ? { ...target, ...changes } : target));
    this.#applyEdit({ targets }, options);
  }

  #applyEdit(changes, { frame, mergeKey } = {}) {
    const after = { ...this.#state, ...changes };
    if (JSON.stringify(after) === JSON.stringify(this.#state)) return;
    const lastStep = this.#undoStack.at(-1);
    if (mergeKey && lastStep?.mergeKey === mergeKey && lastStep.after === this.#state) lastStep.after = after;
    else this.#undoStack.push({ before: this.#state, after, frame, mergeKey });
    this.#redoStack = [];
    this.#setState(after);
  }

  #moveHistoryStep(fromStack, toStack, stateName) {
    const step = fromStack.pop();
    if (!step) return undefined;
    toStack.push(step);
    this.#setState(step[stateName]);
    return step.frame;
  }

  #setState(state) {
    this.#state = state;
    this.#snapshot = createSnapshot(state);
    this.onchange();
    const targets = this.targets.map(({ id, ...target }) => ({ ...target, source: this.getSource({ id }) }));
    const stored = { settings: this.settings, targets, selected: this.selectedIndex };
    saveState("draft", this.#storageId, this.isModified ? stored : null);
  }
}

function createSnapshot({ settings, targets }) {
  const unnamedTargets = targets.map(({ label, class: className, ...target }) => target);
  return {
    ids: targets.map(({ id }) => id),
    namesJson: JSON.stringify(targets.map((target) => [target.label, target.class])),
    trackingJson: JSON.stringify([settings, unnamedTargets]),
  };
}

function roundBox(keyframe) {
  if (!keyframe.box) return keyframe;
  const entries = ["x", "y", "width", "height"].map((name) => [
    name,
    Math.round(keyframe.box[name] * 10) / 10,
  ]);
  return { ...keyframe, box: Object.fromEntries(entries) };
}
