"""Building and running container images with buildah's chroot isolation, which needs no engine."""

import json
import shutil
import ssl
import subprocess
from pathlib import Path

BASE_PACKAGES = ["base-passwd", "coreutils", "dash", "findutils", "grep", "libc-bin", "libstdc++6"]
BASE_PACKAGES += ["passwd", "util-linux"]
CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"


def unpack_debian_packages(root, packages):
    """Create a root file system in `root` from `BASE_PACKAGES` and `packages`, running no package script."""
    include = ",".join([*BASE_PACKAGES, *packages])
    subprocess.run(["mmdebstrap", "--variant=extract", f"--include={include}", "bookworm", root], check=True)
    for name in ("passwd", "group"):
        shutil.copy(root / f"usr/share/base-passwd/{name}.master", root / "etc" / name)
    (root / "home").mkdir(exist_ok=True)


def install_python(root, version):
    """Install conda-forge's Python `version` in `root`'s /usr/local, trusting this machine's CAs."""
    command = ["micromamba", "create", "--yes", "--quiet", "--always-copy", "--channel=conda-forge"]
    prefix_options = ["--prefix", root / "usr/local", "--relocate-prefix=/usr/local"]
    subprocess.run([*command, *prefix_options, f"python={version}", "pip"], check=True)
    bundle_path = Path(f"{root}{CA_BUNDLE}")
    bundle_path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(ssl.get_default_verify_paths().cafile or CA_BUNDLE, bundle_path)
    (root / "etc/pip.conf").write_text(f"[global]\ncert = {CA_BUNDLE}\n")


class Buildah:
    """The buildah command, with its own image store and temporary files in `directory`."""

    def __init__(self, directory):
        storage_options = [f"--root={directory}/images", f"--runroot={directory}/run", "--storage-driver=vfs"]
        self.command = ["env", f"TMPDIR={directory}", "buildah", *storage_options]

    def run(self, *arguments):
        """Run buildah with `arguments`, and return its standard output."""
        return subprocess.check_output([*self.command, *map(str, arguments)], text=True).strip()

    def import_root(self, root):
        """Return a new container whose file system is a copy of `root`."""
        container = self.run("from", "scratch")
        self.run("add", "--quiet", container, root, "/")
        self.run("config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
        return container

    def inspect_image(self, image):
        """Return the Docker-format configuration of `image`."""
        return json.loads(self.run("inspect", "--type=image", image))["Docker"]["config"]

    def build_run_command(self, container, command, options=()):
        """Return the arguments that run `command` in `container`, with the `buildah run` `options`."""
        return [*self.command, "run", "--isolation=chroot", *options, container, "--", *map(str, command)]
