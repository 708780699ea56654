"""Temporal smoothing of blur regions, which removes their jitter and never uncovers a pixel of them."""

from collections import deque
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tracker.exports.renderings.blur_regions import UNBOUNDED_REGION, Regions
from tracker.shapes import Box

_RADIUS = 4  # In frames.
_KERNEL_SIZE = 2 * _RADIUS + 1
_LOOKAHEAD = 3 * _RADIUS  # Three filters are applied in sequence.


def smooth_regions(frames: Iterator[Regions], target_count: int) -> Iterator[Regions]:
    """Yield each item of the endless iterator `frames`, with every bounded region smoothed.

    Each edge follows its moving average, plus a smooth upper bound on how far the original lies outside
    that. A region in uniform motion is therefore unchanged.
    """
    pending: deque[Regions] = deque()
    window = np.full((2 * _LOOKAHEAD + 1, target_count, 4), np.nan)
    for regions in frames:
        pending.append(regions)
        window = np.roll(window, -1, axis=0)
        window[-1] = np.nan
        for target, region in regions.items():
            if region and region != UNBOUNDED_REGION:
                window[-1, target] = -region.x, -region.y, region.x + region.width, region.y + region.height
        if len(pending) > _LOOKAHEAD:
            smoothed = dict(pending.popleft())
            for target, (left, top, right, bottom) in enumerate(_smooth_edges(window).tolist()):
                if not np.isnan(left):
                    smoothed[target] = Box(-left, -top, right + left, bottom + top)
            yield smoothed


def _smooth_edges(window: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the smoothed edges of the middle frame of `window`, which has shape (frames, targets, 4).

    Edges are signed so that a larger value is further outward. NaN marks a missing region, and is preserved.
    """
    neighbours = sliding_window_view(window, _KERNEL_SIZE, axis=0)
    counts = np.count_nonzero(~np.isnan(neighbours), axis=-1)
    means = np.nansum(neighbours, axis=-1) / np.maximum(counts, 1)
    excess = np.fmax(window[_RADIUS:-_RADIUS] - means, 0)
    excess_bound = sliding_window_view(excess, _KERNEL_SIZE, axis=0).max(axis=-1).mean(axis=0)
    return np.asarray(np.maximum(means[2 * _RADIUS] + excess_bound, window[_LOOKAHEAD]))
