// The curl command that submits the same job.

import { getKey } from "../api/key.js";
import { getById, showDialog } from "../dom.js";

/** Show the command for `plan` on `video` in a dialog. */
export function showCurlCommand(video, plan) {
  const copyButton = getById("copy");
  const textArea = getById("curl");
  textArea.value = buildCurlCommand(video, plan);
  copyButton.textContent = "Copy";
  copyButton.onclick = async () => {
    textArea.select();
    // The Clipboard API exists only on HTTPS and localhost.
    await navigator.clipboard?.writeText(textArea.value);
    copyButton.textContent = navigator.clipboard ? "Copied" : "Press Ctrl+C";
  };
  return showDialog(getById("curl-dialog"));
}

function buildCurlCommand(video, { targets, ...settings }) {
  const fields = Object.entries({ ...buildTargetFields(targets), ...settings });
  const fieldArguments = fields
    .filter(([name, value]) => value !== null && (value !== 0 || name === "end_frame"))
    .map(([name, value]) => {
      // With -F, curl would treat a label such as <notes.txt or @photo as a file to send.
      const flag = ["label", "targets"].includes(name) ? "--form-string" : "-F";
      return `${flag} ${quoteForShell(`${name}=${value}`)}`;
    });
  return [
    "curl",
    ...(getKey() ? ['-H "Authorization: Bearer $KEEPSIGHT_API_KEY"'] : []),
    "-H 'Prefer: wait=60'",
    `-F ${quoteForShell(`video=@${quoteFileName(video.name || "video.mp4")}`)}`,
    ...fieldArguments,
    quoteForShell(new URL("v1/jobs", location.href).href),
  ].join(" ");
}

function buildTargetFields(targets) {
  const [{ label, keyframes, ...otherFields }] = targets;
  const isSingleBox = targets.length === 1 && keyframes.length === 1 && JSON.stringify(otherFields) === "{}";
  if (!isSingleBox) return { targets: JSON.stringify(targets) };
  const [{ frame, box }] = keyframes;
  return { box: [box.x, box.y, box.width, box.height].join(), frame, label };
}

/** curl parses commas and semicolons in a file name, unless `name` is in double quotes. */
function quoteFileName(name) {
  return /^[\w.-]+$/.test(name) ? name : `"${name.replace(/["\\]/g, "\\$&")}"`;
}

function quoteForShell(argument) {
  return /^[\w.,:=@/-]+$/.test(argument) ? argument : `'${argument.replaceAll("'", "'\\''")}'`;
}
