// The plan's profile, direction and frame range, and the details view: scores, the paper profile and curl.

import { getById, setText, setValue } from "../dom.js";
import { describeSettings, joinParts } from "../labels.js";
import { showCurlCommand } from "./curl.js";

export function mountSettings(workspace) {
  const { draft } = workspace;
  const form = getById("settings");
  const details = getById("details");
  details.open = false;
  details.ontoggle = () => {
    workspace.showsDetails = details.open;
    workspace.onchange();
  };
  form.oninput = ({ target: { name, type, value, validity } }) => {
    const defaultValue = name === "start_frame" ? 0 : null;
    if (type === "radio") draft.updateSettings({ [name]: value });
    else if (validity.valid)
      draft.updateSettings({ [name]: value === "" ? defaultValue : Number(value) }, name);
  };
  getById("paper-profile").oninput = ({ target: checkbox }) =>
    draft.updateSettings({ profile: checkbox.checked ? "paper" : "standard" });
  getById("show-curl").onclick = () => showCurlCommand(workspace.video, workspace.getValidPlan());

  let hadResult;
  return function render() {
    const { settings, targets } = draft;
    for (const radio of form.querySelectorAll("[type=radio]"))
      radio.checked = radio.value === settings[radio.name];
    setValue(form.elements.start_frame, settings.start_frame || "");
    setValue(form.elements.end_frame, settings.end_frame ?? "");
    setText(getById("settings-summary"), describeSettings(settings));
    getById("paper-profile").checked = settings.profile === "paper";
    getById("show-curl").disabled = targets.length === 0;
    setText(getById("scores"), describeScores(workspace.getRow(draft.selectedTarget)));
    // The settings collapse when there is a job, to make room for its spans.
    const hasResult = Boolean(workspace.result);
    if (hasResult !== hadResult) form.closest("details").open = !hasResult;
    hadResult = hasResult;
  };
}

function describeScores(row) {
  if (!row?.box || row.state === "keyframe") return "";
  return joinParts(
    Number.isFinite(row.psr) && `PSR ${row.psr.toFixed(1)}`,
    `confidence ${row.confidence.toFixed(2)}`,
  );
}
