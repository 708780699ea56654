"""What each profile requires of the process that runs it. Importing this module loads no compiled kernels."""

from typing import NamedTuple

from tracker.shapes import ProfileName


class ProfileRequirements(NamedTuple):
    """The resources that a profile needs."""

    requires_model: bool = False  # The SAM 2.1 model, which `keepsight model` prepares.
    max_targets: int = 256  # The service's default limit on the targets of one job.


PROFILE_REQUIREMENTS: dict[ProfileName, ProfileRequirements] = {
    "paper": ProfileRequirements(),
    "standard": ProfileRequirements(),
    "accurate": ProfileRequirements(),
    "deep": ProfileRequirements(requires_model=True, max_targets=32),
}
