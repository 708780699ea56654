// A job's rows in typed arrays, which hold a long result without an object for each row.

/** A state's code is its index, and a higher code is more severe. Code 0 means that there is no row. */
export const STATES = [null, "keyframe", "tracked", "absent", "occluded", "lost"];

/** One target's rows, indexed by frame. */
class Track {
  states = new Uint8Array();
  psr = new Float32Array();
  confidence = new Float32Array();
  boxes = new Float32Array();
  maxPsr = 0;

  addRow({ frame, box, psr, confidence, state }) {
    if (frame >= this.states.length) {
      for (const name of ["states", "psr", "confidence"]) this[name] = growArray(this[name], frame);
      this.boxes = growArray(this.boxes, frame, 4);
    }
    this.states[frame] = STATES.indexOf(state);
    this.psr[frame] = psr ?? NaN;
    this.confidence[frame] = confidence;
    if (box) this.boxes.set([box.x, box.y, box.width, box.height], frame * 4);
    this.maxPsr = Math.max(this.maxPsr, psr ?? 0);
  }

  /** Return `{state, box, psr, confidence}` on `frame`, or null if there is no row. A missing PSR is NaN. */
  getRow(frame) {
    const state = STATES[this.states[frame]];
    if (!state) return null;
    const [x, y, width, height] = this.boxes.subarray(frame * 4, frame * 4 + 4);
    const box = state === "absent" ? null : { x, y, width, height };
    return { state, box, psr: this.psr[frame], confidence: this.confidence[frame] };
  }

  /** Return the most severe state from frame `start` to `end` inclusive, or null if there is no row. */
  getWorstState({ start, end }) {
    let worstCode = 0;
    for (let frame = start; frame <= end; frame++) worstCode = Math.max(worstCode, this.states[frame] ?? 0);
    return STATES[worstCode];
  }
}

export class Rows {
  /** Indexed by the target's index in the job. */
  tracks = [];
  #times = new Float64Array();

  /** Add `rows` in the API's format, in any order. */
  addRows(rows) {
    for (const row of rows) {
      this.tracks[row.target] ??= new Track();
      this.tracks[row.target].addRow(row);
      if (row.frame >= this.#times.length) this.#times = growArray(this.#times, row.frame);
      this.#times[row.frame] ||= row.time;
    }
  }

  hasFrame(frame) {
    return this.tracks.some((track) => track.states[frame]);
  }

  /** Return the time of `frame` in seconds, or null if it has no row. */
  getTime(frame) {
    return frame === 0 ? 0 : this.#times[frame] || null;
  }
}

/** Return a copy of `array` with spare capacity beyond `frame`, at `stride` elements per frame. */
function growArray(array, frame, stride = 1) {
  const grown = new array.constructor((Math.ceil(frame * 1.5) + 256) * stride);
  grown.set(array);
  return grown;
}
