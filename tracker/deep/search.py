"""Where to look: at the filter's box first, and more widely when the target is not there."""

from functools import partial

from tracker.core.state import Stateful
from tracker.deep.colour_search import ColourSearch
from tracker.deep.crop import recentre_box
from tracker.deep.segmenter import Detection, Segmenter
from tracker.deep.verifier import Expectation, Verifier
from tracker.image import PlanarImage
from tracker.shapes import Box

_CLEAR_LEAD = 4.0  # A jump with a smaller lead is compared with the place that the filter left.
_HOPELESS_LEAD = -2.0  # What falls so far short is not worth a look back.

# Crops' sizes, in target sides added to the box. Larger ones reach further, and miss more small targets.
CLOSE, _NEAR, _FAR = 1.5, 3.2, 5.0
# Scans for a hidden target: each one's size, and its share of the way that the target would have gone.
_SCANS = ((_NEAR, 0.0), (_NEAR, 1.0), (_FAR, 0.5), (_FAR, 1.0))


class LookSearch(Stateful):
    """Takes one frame's looks, and returns the sighting that is most likely the target."""

    STATE_ATTRIBUTES = ("colours",)

    def __init__(self, segmenter: Segmenter, verifier: Verifier) -> None:
        self._segmenter, self._verifier = segmenter, verifier
        self.colours = ColourSearch()

    def follow(self, picture: PlanarImage, expected: Expectation, may_scan: bool) -> Detection:
        """Look where the filter is; failing that, where it jumped from; failing that, more widely."""
        lead = partial(self._verifier.lead, expected=expected)
        best = self.check(picture, expected, expected.box)
        if expected.followed != expected.box and lead(best) < _CLEAR_LEAD:
            best = max(best, self.check(picture, expected, expected.anchor), key=lead)
        if lead(best) < 0 and may_scan:
            best = max(best, self._scan(picture, expected, expected.anchor, _NEAR), key=lead)
        return best

    def seek(self, picture: PlanarImage, expected: Expectation, turn: int) -> Detection:
        """Look for a hidden target. Scans take turns with looks at the filter's box or at its colours."""
        anchor, (context, share) = expected.anchor, _SCANS[turn // 2 % len(_SCANS)]
        if turn % 2 == 0:
            return self._scan(picture, expected, anchor.interpolate(expected.ahead, share), context)
        if not expected.filter_hidden or context == _FAR:
            return self.check(picture, expected, expected.box)
        place = self.colours.propose(
            picture, self._segmenter.bank.mean_histogram, anchor, expected.hidden_frames
        )
        return self.check(picture, expected, place)

    def check(self, picture: PlanarImage, expected: Expectation, place: Box) -> Detection:
        """Look at a place, and once more if what is there lies partly outside the crop."""
        in_sight = not expected.hidden_frames
        vouched = in_sight and place == expected.box and not expected.filter_hidden
        sighting = self._segmenter.detect_target(picture, place, CLOSE, vouched)
        if sighting.is_truncated and self._verifier.is_plausible(sighting):
            place = sighting.box if in_sight else recentre_box(place, sighting.box)
            sighting = self._segmenter.detect_target(picture, place, CLOSE)
        return self._look_back(picture, expected, sighting)

    def _scan(self, picture: PlanarImage, expected: Expectation, place: Box, context: float) -> Detection:
        """Look widely round a place, and closely at anything found."""
        sighting = self._segmenter.scan_region(picture, place, context)
        if self._verifier.is_plausible(sighting):
            return self.check(picture, expected, recentre_box(expected.anchor, sighting.box))
        return sighting

    def _look_back(self, picture: PlanarImage, expected: Expectation, sighting: Detection) -> Detection:
        """Mark as a rival what turns up at another place, if it was there while the target was in sight."""
        if expected.is_near(sighting.box) or self._verifier.lead(sighting, expected) < _HOPELESS_LEAD:
            return sighting
        was_there = self._segmenter.is_known_distractor(picture, sighting)
        return sighting._replace(
            is_distractor=expected.is_out_of_reach(sighting.box) if was_there is None else was_there
        )
