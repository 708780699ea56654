// The top of the timeline: a ruler of frame numbers above a strip of thumbnails.

import { fetchThumbnail } from "../../api/requests.js";
import { createChangeDetector, getById, getCssValue, resetCanvas } from "../../dom.js";
import { clamp } from "../../geometry.js";
import { LEFT_MARGIN } from "./scale.js";

const RULER_HEIGHT = 18;
const MIN_TICK_SPACING = 70;
const MIN_TILE_WIDTH = 40;
const CACHE_CAPACITY = 200;

export class Filmstrip {
  #canvas = getById("filmstrip");
  #workspace;
  #scale;
  #signal;
  /** Bitmaps by frame. Null marks a frame that the API cannot provide. */
  #thumbnails = new Map();
  #loadedCount = 0;
  #isLoading = false;
  #hasChanged = createChangeDetector();

  constructor(workspace, scale, signal) {
    this.#workspace = workspace;
    this.#scale = scale;
    this.#signal = signal;
  }

  /** Load one missing thumbnail. Redraw if there is a new one, or if a value in `dependencies` has changed. */
  render(dependencies) {
    const tiles = this.#listTiles();
    this.#loadNextThumbnail(tiles);
    if (!this.#hasChanged(this.#loadedCount, this.#canvas.clientHeight, ...dependencies)) return;
    const context = resetCanvas(this.#canvas);
    this.#drawRuler(context);
    context.beginPath();
    context.rect(LEFT_MARGIN, RULER_HEIGHT, this.#scale.width, this.#canvas.clientHeight);
    context.clip();
    context.fillStyle = getCssValue("--sunken");
    context.fill();
    for (const tile of tiles) this.#drawTile(context, tile);
  }

  /** Return `{frame, x, width}` for each visible tile. A tile covers 2^n frames, so zooming reuses thumbnails. */
  #listTiles() {
    const scale = this.#scale;
    const tileWidth = Math.max((this.#canvas.clientHeight - RULER_HEIGHT) * this.#aspect, MIN_TILE_WIDTH);
    const step = 2 ** Math.max(Math.round(Math.log2(tileWidth * scale.framesPerPixel)), 0);
    const tiles = [];
    for (
      let frame = Math.floor(scale.firstFrame / step) * step;
      frame < scale.firstFrame + scale.frameSpan;
      frame += step
    )
      tiles.push({ frame, x: scale.toX(frame), width: step / scale.framesPerPixel - 1 });
    return tiles;
  }

  get #aspect() {
    const { width, height, pixel_aspect: pixelAspect } = this.#workspace.video;
    return (width * pixelAspect) / height;
  }

  /** Thumbnails share the service's decoder with the player, so they load one at a time while it is idle. */
  async #loadNextThumbnail(tiles) {
    const { player, video } = this.#workspace;
    const tile = tiles.find(({ frame }) => !this.#thumbnails.has(frame));
    if (!tile || this.#isLoading || player.isPlaying || player.isLoading) return;
    this.#isLoading = true;
    this.#thumbnails.set(tile.frame, await fetchThumbnail(video.id, tile.frame, this.#signal));
    if (this.#thumbnails.size > CACHE_CAPACITY) this.#thumbnails.delete(this.#thumbnails.keys().next().value);
    this.#isLoading = false;
    this.#loadedCount++;
    this.#workspace.onchange();
  }

  /** Fill a tile with the center of its thumbnail, without distortion. */
  #drawTile(context, { frame, x, width }) {
    const bitmap = this.#thumbnails.get(frame);
    if (!bitmap) return;
    const height = this.#canvas.clientHeight - RULER_HEIGHT;
    const aspectRatio = width / height / this.#aspect;
    const cropWidth = bitmap.width * clamp(aspectRatio, 0, 1);
    const cropHeight = bitmap.height * clamp(1 / aspectRatio, 0, 1);
    const crop = [(bitmap.width - cropWidth) / 2, (bitmap.height - cropHeight) / 2, cropWidth, cropHeight];
    context.drawImage(bitmap, ...crop, x, RULER_HEIGHT, width, height);
  }

  #drawRuler(context) {
    const scale = this.#scale;
    const minStep = Math.max(MIN_TICK_SPACING * scale.framesPerPixel, 1);
    const powerOfTen = 10 ** Math.floor(Math.log10(minStep));
    const step = powerOfTen * [1, 2, 5, 10].find((multiple) => powerOfTen * multiple >= minStep);
    context.font = "11px system-ui, sans-serif";
    context.fillStyle = getCssValue("--muted");
    for (
      let frame = Math.ceil(scale.firstFrame / step) * step;
      frame <= scale.firstFrame + scale.frameSpan;
      frame += step
    ) {
      const x = Math.round(scale.toX(frame));
      const label = frame.toLocaleString("en");
      context.fillRect(x, RULER_HEIGHT - 8, 1, 8);
      if (x + context.measureText(label).width < LEFT_MARGIN + scale.width)
        context.fillText(label, x + 5, 13);
    }
  }
}
