"""Digests of this package's source, which invalidate caches and checkpoints that other code has saved."""

import ast
import hashlib
import re
from functools import cache
from pathlib import Path

_ROOT = Path(__file__).parent.parent
_IMPORT_PATTERN = re.compile(r"^ *from (tracker[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_WEIGHT_PATTERNS = ("*.npz", "*.onnx")


@cache
def compute_source_digest(module: str) -> str:
    """Hash the source of `module` and of all that it imports from this package, directly or not."""
    return hashlib.sha256("".join(map(_read_source, _find_dependencies(module))).encode()).hexdigest()


@cache
def compute_tracking_digest() -> str:
    """Hash what determines a job's rows and checkpoints: the code without comments, and weights beside it."""
    paths = _find_dependencies("tracker.run.engine")
    trees = [ast.parse(_read_source(path)) for path in paths]
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    digest = hashlib.sha256("".join(map(ast.unparse, trees)).encode())
    weight_paths = {
        file for path in paths for pattern in _WEIGHT_PATTERNS for file in path.parent.glob(pattern)
    }
    for weight_path in sorted(weight_paths):
        digest.update(weight_path.read_bytes())
    return digest.hexdigest()


def _find_dependencies(module: str) -> list[Path]:
    paths = set()
    unvisited = [module]
    while unvisited:
        if (path := _find_module_path(unvisited.pop())) and path not in paths:
            paths.add(path)
            for source, names in _IMPORT_PATTERN.findall(_read_source(path)):
                unvisited += [source, *(f"{source}.{name}" for name in re.findall(r"\b[a-z_]\w*", names))]
    return sorted(paths)


@cache
def _find_module_path(module: str) -> Path | None:
    stem = _ROOT.joinpath(*module.split("."))
    return next((path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()), None)


@cache
def _read_source(path: Path) -> str:
    """Return the text of `path` as it is in the checkout. hatch_build.py renames the client in a wheel."""
    return path.read_text(encoding="utf-8").replace("from _keepsight_client", "from keepsight_client")
