// Click mode: the points that the user has placed on one target and frame, and the mask that they select.

import { buildVideoUrl, sendRequest } from "../api/requests.js";
import { findBoxError, PlanError } from "./validation.js";

export class Segmentation {
  /** Whether a plain click includes its point in the object, or excludes it. */
  isPositive = true;
  #workspace;
  #signal;
  #prompt = null;

  constructor(workspace, signal) {
    this.#workspace = workspace;
    this.#signal = signal;
  }

  /** `{points, polygons, isPending}` for the selected target on the current frame, or null. */
  get prompt() {
    const { draft, player } = this.#workspace;
    const isCurrent =
      this.#prompt?.targetId === draft.selectedTarget?.id && this.#prompt?.frame === player.frame;
    return isCurrent ? this.#prompt : null;
  }

  /** Discard the points, and any pending response to them. */
  clearPoints() {
    this.#prompt = null;
    this.isPositive = true;
    this.#workspace.onchange();
  }

  /** Add a point, in video pixels, and set the box of the resulting mask as a keyframe. `isInverted` flips its sign. */
  async addPoint({ x, y }, isInverted) {
    const { draft, player, video } = this.#workspace;
    if (x < 0 || y < 0 || x >= video.width || y >= video.height) return;
    if (!draft.selectedTarget) draft.addTarget();
    const previous = this.prompt;
    const points = [...(previous?.points ?? []), { x, y, positive: this.isPositive !== isInverted }];
    const prompt = {
      ...previous,
      targetId: draft.selectedTarget.id,
      frame: player.frame,
      points,
      isPending: true,
    };
    this.#prompt = prompt;
    this.#workspace.onchange();
    try {
      const url = buildVideoUrl(video.id, `/frames/${prompt.frame}/segment`);
      const { box, polygons, score } = await sendRequest(url, { json: { points }, signal: this.#signal });
      if (!score || findBoxError(box, video))
        throw new PlanError("No object was found there. Draw its box instead.");
      prompt.polygons = polygons;
      if (this.#prompt === prompt && draft.findIndex(prompt.targetId) >= 0)
        draft.setKeyframe(prompt.targetId, { frame: prompt.frame, box });
    } catch (error) {
      if (this.#prompt === prompt) this.#prompt = previous;
      throw error;
    } finally {
      prompt.isPending = false;
      this.#workspace.onchange();
    }
  }
}
