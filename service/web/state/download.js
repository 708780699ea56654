// The download that the user has chosen: an export, which is available at once, or a rendering.

import { buildJobUrl, buildQuery } from "../api/requests.js";
import { hasEnded, isFullyTracked } from "./job.js";
import { Rendering } from "./rendering.js";
import { loadState, saveState } from "./storage.js";

/** For each purpose: its endpoint, the query parameter that names the product, and the default product. */
const PURPOSES = {
  hide: { endpoint: "overlay", parameter: "style", product: "blur" },
  follow: { endpoint: "overlay", parameter: "style", product: "crop" },
  train: { endpoint: "dataset", parameter: "format", product: "yolo" },
  data: { endpoint: "export", parameter: "format", product: "json" },
};

/** The other query parameters of each product that has any. */
const PRODUCT_OPTIONS = {
  blur: ["shape", "fill", "padding", "audio"],
  crop: ["target", "aspect", "height", "padding", "audio"],
  boxes: ["audio"],
  yolo: ["every", "masks"],
  coco: ["every", "masks"],
  otb: ["target"],
};

export class Download {
  /** `purpose`, `product` and the options, as entered. A missing or empty option takes the API's default. */
  choices = {};
  /** The rendering that was requested last for the current job, if any. */
  latestRendering = null;
  /** The ids of the targets that a blur leaves visible. */
  excludedIds = new Set();
  #workspace;
  #renderingsByUrl = new Map();
  #resultSignal;

  constructor(workspace) {
    this.#workspace = workspace;
  }

  /** Switch to a new result, whose requests end with `signal`. Restore its rendering from before a reload. */
  attachResult(signal) {
    this.#resultSignal = signal;
    this.#renderingsByUrl.clear();
    this.latestRendering = null;
    const stored = loadState("download", this.#workspace.result.job.id);
    if (!stored) return;
    this.choices = stored.choices;
    const { draft } = this.#workspace;
    this.excludedIds = new Set(
      stored.excludedSources.map((source) => draft.targets[draft.findIndexOfSource(source)]?.id),
    );
    this.#addRendering({ path: stored.path, query: stored.query, isRequested: true });
  }

  setChoice(name, value) {
    this.choices = { ...this.choices, [name]: value };
    if (name === "purpose") this.choices.product = PURPOSES[value].product;
    this.#workspace.onchange();
  }

  setExcluded(targetId, isExcluded) {
    this.excludedIds = new Set(this.excludedIds);
    if (isExcluded) this.excludedIds.add(targetId);
    else this.excludedIds.delete(targetId);
    this.#workspace.onchange();
  }

  hasOption(name) {
    return this.#optionNames.includes(name);
  }

  get isVideo() {
    return this.#endpoint === "overlay";
  }

  get isBlur() {
    return this.choices.product === "blur";
  }

  /** Whether the product needs a target: a blur has none chosen, or the job does not have the selected one. */
  get lacksTarget() {
    const { draft } = this.#workspace;
    if (this.isBlur) return draft.targets.every(({ id }) => this.excludedIds.has(id));
    return this.hasOption("target") && draft.getSource(draft.selectedTarget) === null;
  }

  /** The rendering of the current choices, if it was requested. A blur is void once there are untracked edits. */
  get rendering() {
    if (!this.choices.purpose || (this.isBlur && this.#workspace.draft.needsTracking)) return undefined;
    return this.#renderingsByUrl.get(this.#path + this.#query);
  }

  /** Whether the rendering, or the job that it needs, is queued or running. */
  get isPending() {
    const { isSubmitting, result } = this.#workspace;
    return isSubmitting || !hasEnded(this.rendering?.response ?? result.job);
  }

  /** The file's URL, or null until it is rendered. */
  get url() {
    const isReady = this.#endpoint === "export" || this.rendering?.response.status === "succeeded";
    return isReady ? this.#path + this.#query : null;
  }

  /** Request the rendering. For a blur, which must not skip a frame, first track the whole video. */
  async render() {
    const { choices, excludedIds } = this;
    const workspace = this.#workspace;
    if (this.isBlur) {
      await workspace.trackWholeVideo();
      if (!isFullyTracked(workspace.result.job)) return;
    }
    // The user may have changed the choices while the job ran.
    Object.assign(this, { choices, excludedIds });
    const request = { path: this.#path, query: this.#query };
    saveState("download", workspace.result.job.id, {
      choices,
      excludedSources: this.#listSources(true),
      ...request,
    });
    this.#addRendering(request);
  }

  cancel() {
    return (this.rendering ?? this.#workspace.result).cancel();
  }

  #addRendering(request) {
    const onchange = () => this.#workspace.onchange();
    this.latestRendering = new Rendering(request, onchange, this.#resultSignal);
    this.#renderingsByUrl.set(request.path + request.query, this.latestRendering);
    onchange();
  }

  /** Return the indices in the job of the targets that are excluded from a blur, or of those that are not. */
  #listSources(isExcluded) {
    const { draft } = this.#workspace;
    const targets = draft.targets.filter(({ id }) => this.excludedIds.has(id) === isExcluded);
    return targets.map((target) => draft.getSource(target));
  }

  get #optionNames() {
    return PRODUCT_OPTIONS[this.choices.product] ?? [];
  }

  get #endpoint() {
    return PURPOSES[this.choices.purpose]?.endpoint;
  }

  get #path() {
    return buildJobUrl(this.#workspace.result.job.id, `/${this.#endpoint}`);
  }

  get #query() {
    const { draft } = this.#workspace;
    const { purpose, product } = this.choices;
    const values = { ...this.choices, target: draft.getSource(draft.selectedTarget) };
    const options = Object.fromEntries(this.#optionNames.map((name) => [name, values[name]]));
    if (this.isBlur && this.#listSources(true).length) options.target = this.#listSources(false);
    return buildQuery({ [PURPOSES[purpose].parameter]: product, ...options });
  }
}
