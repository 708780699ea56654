"""The hashed lock files agree with pyproject.toml and with each other. If they do not, run .ci/pin."""

import re
import tomllib
from itertools import pairwise

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.services import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
# Each lock file is a superset of the previous one.
EXTRAS_BY_LOCK = {
    "requirements.txt": set(),
    "requirements-extras.txt": EXTRAS.keys() - {"deep", "dev"},
    "requirements-deep.txt": EXTRAS.keys() - {"dev"},
    "requirements-dev.txt": EXTRAS.keys(),
}


def read_entries(lock_name):
    lines = (ROOT / lock_name).read_text().replace("\\\n", "").splitlines()
    return [line for line in lines if not line.startswith("#")]


def read_locked_versions(lock_name):
    """Return the set of (name, version) pairs. A package can have one version per Python version."""
    pins = (re.match(r"(\S+)==(\S+)", entry).groups() for entry in read_entries(lock_name))
    return {(canonicalize_name(name), version) for name, version in pins}


def list_declared_requirements(lock_name):
    from_extras = [line for extra in EXTRAS_BY_LOCK[lock_name] for line in EXTRAS[extra]]
    return [Requirement(line) for line in PROJECT["dependencies"] + from_extras]


@pytest.mark.parametrize("lock_name", EXTRAS_BY_LOCK)
def test_every_declared_requirement_is_locked_within_its_range(lock_name):
    locked = read_locked_versions(lock_name)
    for requirement in list_declared_requirements(lock_name):
        versions = [version for name, version in locked if name == canonicalize_name(requirement.name)]
        assert versions, requirement
        assert all(version in requirement.specifier for version in versions), requirement


def test_user_dependencies_are_ranges():
    for requirement in list_declared_requirements("requirements-deep.txt"):
        assert ">=" in str(requirement.specifier), requirement


@pytest.mark.parametrize("lock_name", EXTRAS_BY_LOCK)
def test_every_entry_is_an_exact_version_with_hashes_and_no_url(lock_name):
    for entry in read_entries(lock_name):
        assert re.fullmatch(r"[\w.-]+==[\w.]+( ;[^:]+?)?( +--hash=sha256:[0-9a-f]{64})+", entry)


@pytest.mark.parametrize(("subset", "superset"), list(pairwise(EXTRAS_BY_LOCK)))
def test_the_tests_run_on_the_versions_that_users_get(subset, superset):
    assert read_locked_versions(subset) <= read_locked_versions(superset)


def test_no_lock_file_requires_pytorch():
    assert "torch" not in dict(read_locked_versions("requirements-dev.txt"))
