// The panel's footer, which is always visible: the Track button and the job's status.

import { getProfileError } from "../api/heartbeat.js";
import { clearError, getById, setMessage, setProgress, setStatus, setText } from "../dom.js";
import { describeOutcome } from "../labels.js";
import { getProgressFraction, hasEnded } from "../state/job.js";

export function mountResult(workspace) {
  const trackButton = getById("track");
  trackButton.onclick = ({ detail: clickCount }) => {
    if (clickCount > 1) return;
    clearError();
    workspace.submitDraft();
  };
  getById("cancel").onclick = () => workspace.result.cancel();

  return function render() {
    const { result, draft, submitAction } = workspace;
    const trackLabel = result ? "Track again" : "Track";
    trackButton.disabled = !submitAction;
    trackButton.classList.toggle("primary", !result || draft.isModified);
    setText(trackButton, submitAction === "rename" ? "Save names" : trackLabel);
    setMessage(getById("profile-error"), getProfileError(draft.settings.profile) ?? "");
    getById("result").hidden = !result;
    if (!result) return;
    const { job } = result;
    setStatus(getById("status"), job.status);
    getById("progress").hidden = hasEnded(job);
    getById("cancel").hidden = hasEnded(job);
    setProgress(getById("progress"), getProgressFraction(job));
    setMessage(getById("outcome"), describeOutcome(job));
    getById("outcome").classList.toggle("error", job.status === "failed");
  };
}
