// The controls below the frame: playback and "Not here".

import { getById, setText, setValue } from "../dom.js";
import { formatRange, formatTime } from "../labels.js";

export function mountTransport(workspace) {
  const { player, editing } = workspace;
  const frameInput = getById("frame");
  getById("play").onclick = () => player.togglePlayback();
  getById("back").onclick = () => player.seek(player.frame - 1);
  getById("forward").onclick = () => player.seek(player.frame + 1);
  frameInput.onfocus = () => {
    // The value is set here, because the next render could reset the selection during the first keystroke.
    player.pause();
    frameInput.value = player.frame;
    frameInput.select();
  };
  frameInput.onchange = () => player.seek(frameInput.valueAsNumber || 0);
  getById("speed").value = player.speed;
  getById("speed").onchange = ({ target: select }) => {
    player.speed = Number(select.value);
  };
  getById("not-here").onclick = () => editing.toggleNotHere();

  return function render() {
    const { frame, lastFrame, isFrameCountExact, isPlaying, fps } = player;
    const time = frame === 0 ? 0 : (workspace.result?.rows.getTime(frame) ?? null);
    getById("play").ariaLabel = isPlaying ? "Pause" : "Play";
    getById("play").querySelector("use").href.baseVal = isPlaying ? "#icon-pause" : "#icon-play";
    setValue(frameInput, frame);
    setText(getById("last-frame"), `/ ${isFrameCountExact ? "" : "about "}${lastFrame}`);
    setText(getById("time"), time === null ? `≈ ${formatTime(frame / fps)}` : formatTime(time));

    const range = editing.notHereRange;
    const notHereButton = getById("not-here");
    notHereButton.disabled = !range;
    notHereButton.ariaPressed = Boolean(editing.currentAbsentRange);
    setText(notHereButton, range && !isPlaying ? `Not here ${formatRange(range)}` : "Not here");
  };
}
