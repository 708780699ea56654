// The URL fragment holds the route: #job=ID&target=N&frame=N, or #video=ID. `target` is 1-based.

// Browsers reject more than about three history updates per second.
const THROTTLE_MS = 350;

export const parseFragment = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
export const buildFragment = (route) => `#${new URLSearchParams(route)}`;

/** Keep the fragment in sync with the workspace. A new job gets its own history entry. */
export function mountFragment(workspace) {
  let writtenFragment = location.hash;
  let isThrottled = false;

  return function render() {
    const { result, video, draft, player } = workspace;
    const subject = result ? { job: result.job.id } : { video: video.id };
    const target = draft.selectedIndex > 0 && { target: draft.selectedIndex + 1 };
    const fragment = buildFragment({ ...subject, ...target, frame: player.frame });
    const isNavigatingAway = location.hash !== writtenFragment;
    const isNewJob = subject.job !== parseFragment().job;
    if (isNavigatingAway || fragment === writtenFragment || (isThrottled && !isNewJob)) return;
    writtenFragment = fragment;
    if (isNewJob) return history.pushState(null, "", fragment);
    // The first change is written immediately, so that a reload right after it keeps it.
    history.replaceState(null, "", fragment);
    isThrottled = true;
    setTimeout(() => {
      isThrottled = false;
      workspace.onchange();
    }, THROTTLE_MS);
  };
}
