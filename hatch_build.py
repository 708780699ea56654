"""A build hook that bundles the client into the server's wheel as the private package `_keepsight_client`.

The server shares its models and errors with `keepsight-client`, and `keepsight batch` uses that client. No
registry supplies that distribution, so the server cannot depend on it. If the server's wheel contained
`keepsight_client` itself, installing or removing either distribution would change the files of the other.
"""

import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_CLIENT_IMPORT = re.compile(rb"^( *from )(keepsight_client\b)", re.MULTILINE)


class BundleClientHook(BuildHookInterface):
    """Adds the client's files to the wheel, and replaces each module that imports it by a rewritten copy."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._directory = TemporaryDirectory()
        if version == "editable":  # It imports the client from the checkout, through `dev-mode-dirs`.
            return
        root = Path(self.root)
        build_data["force_include"][str(root / "client/keepsight_client")] = "_keepsight_client"
        for package in self.build_config.packages:
            for path in (root / package).rglob("*.py"):
                source, import_count = _CLIENT_IMPORT.subn(rb"\1_\2", path.read_bytes())
                if import_count:
                    relative_path = path.relative_to(root)
                    rewritten_path = self._directory.name / relative_path
                    rewritten_path.parent.mkdir(parents=True, exist_ok=True)
                    rewritten_path.write_bytes(source)
                    build_data["force_include"][str(rewritten_path)] = relative_path.as_posix()

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._directory.cleanup()
