"""The named profiles. Each parameter is documented in its component's configuration class."""

from dataclasses import replace
from typing import cast

from tracker.core.appearance import AppearanceConfig
from tracker.core.features.extractor import FeatureConfig
from tracker.core.features.grid import WindowConfig
from tracker.core.filter_tracker import FilterProfile
from tracker.core.filters.kcf import KcfConfig
from tracker.core.filters.regularised import RegularisedConfig
from tracker.core.filters.scale import ScaleConfig
from tracker.core.motion import MotionConfig
from tracker.core.pair import PairProfile
from tracker.core.protocol import Profile
from tracker.core.recovery.memory import MemoryConfig
from tracker.core.recovery.occlusion import OcclusionConfig
from tracker.core.refinement.refiner import RefinerConfig
from tracker.deep.profile import DeepProfile
from tracker.errors import UnknownProfileError
from tracker.shapes import ProfileName

PAPER = FilterProfile()

_MEMORY = MemoryConfig(filter_weight=1.5, colour_weight=1.35)

STANDARD = FilterProfile(
    appearance=AppearanceConfig(
        window=WindowConfig(ratio=1, margin=2.55, cells_per_side=32, taper=1.4, label_sigma=0.11),
        features=FeatureConfig(colour_name_weight=1.4, hog_components=9, noise_floor=1.0),
        filter=KcfConfig(ridge=3e-3),
        scale=ScaleConfig(
            scale_count=11,
            scale_step=1.045,
            label_sigma=0.8,
            filter=KcfConfig(sigma=1.0),
            learning_rate=0.018,
            gain=0.85,
            skip_threshold=0.015,
        ),
        memory=_MEMORY,
    ),
    visibility=OcclusionConfig(),
    learning_rate=0.03,
    update_interval=2,
    first_frame_weight=5,
    motion=MotionConfig(momentum=0.7, adaptation_gain=2, growth_weight=0.8, min_growth_rate=0.01),
    min_confidence=0.15,
    hindsight=True,
)

REGULARISED = replace(
    STANDARD,
    appearance=replace(
        STANDARD.appearance,
        window=WindowConfig(ratio=0, margin=3.6, cells_per_side=34, label_sigma=0.085),
        filter=RegularisedConfig(penalty=0.1),
        scale=replace(STANDARD.appearance.scale, learning_rate=0.01),
        memory=MemoryConfig(filter_weight=0.8, colour_weight=1.1),
    ),
    visibility=OcclusionConfig(psr_threshold=3.0),
    learning_rate=0.02,
    update_interval=1,
)

# Runs the box regressor on every frame and retrains on its corrections: it follows shape changes, but drifts.
AGILE = replace(
    STANDARD,
    appearance=replace(
        STANDARD.appearance,
        memory=replace(_MEMORY, refiner=RefinerConfig(interval=1, relocate_overlap=0.8, relocate_spread=0.0)),
    ),
)

ACCURATE = PairProfile(REGULARISED, AGILE)

DEEP = DeepProfile(filter=replace(STANDARD, min_confidence=0.0))

FILTER_PROFILES: dict[ProfileName, Profile] = {
    "paper": PAPER,
    "standard": STANDARD,
    "accurate": ACCURATE,
}
PROFILES: dict[ProfileName, Profile] = {**FILTER_PROFILES, "deep": DEEP}


def resolve_profile(profile: ProfileName | Profile) -> Profile:
    """Return the profile that `profile` names, or `profile` itself. Raises `UnknownProfileError`."""
    if hasattr(profile, "build_tracker"):
        return cast("Profile", profile)
    if profile not in PROFILES:
        raise UnknownProfileError(f"There is no profile {profile!r}. Choose one of: {', '.join(PROFILES)}.")
    return PROFILES[profile]
