// The root of the editor's state: a video, its draft and its latest job. Views keep no copy of it.

import { getProfileError } from "../api/heartbeat.js";
import { buildIdempotencyHeaders, buildJobUrl, sendRequest } from "../api/requests.js";
import { getCenter } from "../geometry.js";
import { Download } from "./download.js";
import { Draft } from "./draft.js";
import { Editing } from "./editing.js";
import { coversWholeVideo, hasEnded, isFullyTracked } from "./job.js";
import { findKeyframe, getBoxKeyframes, isMarkedAbsent } from "./keyframes.js";
import { Player } from "./player.js";
import { Result } from "./result.js";
import { Review } from "./review.js";
import { Segmentation } from "./segmentation.js";
import { saveState } from "./storage.js";
import { checkPlan, PlanError } from "./validation.js";
import { Viewport } from "./viewport.js";

export class Workspace {
  /** Null until there is a job. Each submission replaces it. */
  result = null;
  isSubmitting = false;
  /** Whether the details view is open. */
  showsDetails = false;
  onchange = () => {};
  #signal;
  #resultController;

  /** `job` may be null. Aborting `signal` cancels every request. */
  constructor(video, job, signal) {
    this.video = video;
    this.#signal = signal;
    this.draft = new Draft(video.id, job);
    this.player = new Player(video, (frame) => this.result?.rows.getTime(frame) ?? null, signal);
    this.viewport = new Viewport(video);
    this.editing = new Editing(this);
    this.segmentation = new Segmentation(this, signal);
    this.review = new Review(this);
    this.download = new Download(this);
    for (const part of [this.draft, this.player, this.viewport]) part.onchange = () => this.onchange();
    if (job) this.#openJob(job);
  }

  /** The first frame that has a box keyframe, or 0. */
  get firstBoxFrame() {
    const frames = this.draft.targets.flatMap((target) => getBoxKeyframes(target)[0]?.frame ?? []);
    return frames.length ? Math.min(...frames) : 0;
  }

  /** What `submitDraft` would do: "track", "rename", or null if it would only duplicate the job or fail. */
  get submitAction() {
    const { draft } = this;
    const job = this.result?.job;
    if (!draft.targets.length || this.isSubmitting) return null;
    if (job && !draft.needsTracking && !hasEnded(job)) return null;
    if (job && !draft.needsTracking && isFullyTracked(job)) return draft.isModified ? "rename" : null;
    return getProfileError(draft.settings.profile) ? null : "track";
  }

  /** `{index, state, box}` for each target that has a box on the displayed frame. */
  get displayedBoxes() {
    const frame = this.player.displayed?.frame;
    if (frame === undefined) return [];
    const rows = this.draft.targets.map((target, index) => ({ index, ...this.getRow(target, frame) }));
    return rows.filter(({ box }) => box);
  }

  /** Return the job's rows of a `target` of the draft, if it has any. */
  getTrack(target) {
    return this.result?.rows.tracks[this.draft.getSource(target)];
  }

  /** Return the row of `target` on `frame`, if any. The draft's keyframes override the job's rows. */
  getRow(target, frame = this.player.frame) {
    if (isMarkedAbsent(target, frame)) return { state: "absent", box: null };
    const keyframe = findKeyframe(target, frame);
    if (keyframe) return { state: "keyframe", box: keyframe.box };
    const row = this.getTrack(target)?.getRow(frame);
    const jobTarget = this.result?.job.plan.targets[this.draft.getSource(target)];
    // A row that only repeats a keyframe of the job is stale, since the draft no longer has that keyframe.
    return row?.state === "keyframe" || isMarkedAbsent(jobTarget, frame) ? null : row;
  }

  /** Select the target at `index`, seek to `frame` and reveal the box. Either may be undefined. */
  goTo(frame, index) {
    this.draft.selectTarget(index);
    if (frame === undefined) return;
    this.player.seek(frame);
    const box = this.getRow(this.draft.selectedTarget)?.box;
    if (box) this.viewport.revealPoint(getCenter(box));
  }

  /** Perform `submitAction`. The first job plays as its rows arrive. A correction keeps the current frame. */
  async submitDraft() {
    const { draft, player, submitAction } = this;
    if (!submitAction) return;
    const isFirstJob = !this.result;
    const plan = this.getValidPlan();
    const { snapshot } = draft;
    this.isSubmitting = true;
    this.onchange();
    try {
      const job = await (submitAction === "rename" ? this.#renameTargets(plan) : this.#createJob(plan));
      this.#openJob(job);
      draft.rebase(job, snapshot);
    } finally {
      this.isSubmitting = false;
      this.onchange();
    }
    if (!isFirstJob || draft.isModified) return;
    const startFrame = plan.direction === "backward" ? plan.start_frame : this.firstBoxFrame;
    player.play(startFrame, (frame) => this.result.isComplete || this.result.rows.hasFrame(frame));
  }

  /** Ensure that the result has every target of the draft on every frame, by tracking again if necessary. */
  async trackWholeVideo() {
    const { draft } = this;
    if (!draft.needsTracking && coversWholeVideo(this.result.job)) return;
    const profileError = getProfileError(draft.settings.profile);
    if (profileError) throw new PlanError(profileError);
    draft.updateSettings({ direction: "both", start_frame: 0, end_frame: null });
    this.getValidPlan();
    await this.submitDraft();
    await this.result.completion;
  }

  /** Return the draft's plan. If it is invalid, go to the cause and throw a `PlanError`. */
  getValidPlan() {
    const { plan } = this.draft;
    try {
      checkPlan(plan, this.video);
    } catch (error) {
      this.goTo(error.frame, error.index);
      throw error;
    }
    return plan;
  }

  #createJob(plan) {
    const previous = this.result?.job;
    // `corrects` is the id of the first job in a chain of corrections, which is the id in a batch's receipt.
    const metadata = previous && { corrects: previous.id, ...previous.metadata };
    const json = { video_id: this.video.id, ...plan, metadata };
    return sendRequest("v1/jobs", { json, headers: buildIdempotencyHeaders(), signal: this.#signal });
  }

  #renameTargets(plan) {
    const { id } = this.result.job;
    const targets = plan.targets.map((target) => ({ label: target.label, class: target.class ?? null }));
    // The service discards the renderings that show the old names.
    saveState("download", id, null);
    return sendRequest(buildJobUrl(id), { method: "PATCH", json: { targets }, signal: this.#signal });
  }

  #openJob(job) {
    this.#resultController?.abort();
    this.#resultController = new AbortController();
    const signal = AbortSignal.any([this.#signal, this.#resultController.signal]);
    const onchange = () => {
      this.video = { ...this.video, ...this.result.job.video };
      this.player.setFrameCount(this.video.frame_count);
      this.onchange();
    };
    this.result = new Result(job, onchange, signal);
    this.download.attachResult(signal);
  }
}
