"""Fingerprints of code. Comments, docstrings, layout and the words of errors do not count."""

import ast
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from pacssl.errors import InputError
from pacssl.plugins import split_import_path
from pacssl.storage import Record, digest
from pacssl.store.layout import STAGES

PACKAGE = Path(__file__).parents[1]
# A wheel carries the workflow inside the package; a checkout has it at the top.
HOME = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parents[1]
_BOOKKEEPING = (
    "store stages.running storage errors progress curves runtime.cards runtime.slots "
    "runtime.checkpoint"
)

_PRESENTING = [name for name, stage in STAGES.items() if stage.presents]


def stage_code(module: str, settings: Record) -> dict[str, str]:
    """A fingerprint of each file that can change the result of `stages/MODULE.py`, users' too."""
    blocks = [settings.get("recipe", {}).get(key, {}) for key in ("encoder", "loss", "augment")]
    names = {split_import_path(b["name"])[0] for b in blocks if "/" not in (b.get("name") or "/")}
    own = {name: module_fingerprint(name) for name in sorted(names) if name}
    return _library_code(module) | own if own else _library_code(module)


def script_of(module: str) -> Path:
    return HOME / "workflow" / "scripts" / f"{module}.py"


@cache
def _library_code(module: str) -> dict[str, str]:
    path = PACKAGE / "stages" / f"{module}.py"
    files = import_closure(path, PACKAGE.parent, lambda name: _counts(name, module))
    if PACKAGE / "losses" / "registry.py" in files:  # a user's loss may build on any of these
        files |= set(PACKAGE.glob("losses/*.py"))
    found = {file.relative_to(PACKAGE).as_posix(): _module(file)[0] for file in sorted(files)}
    if (script := script_of(module)).exists():
        found[f"scripts/{module}.py"] = _module(script)[0]
    return found


def _counts(imported: str, module: str) -> bool:
    def under(packages: str) -> bool:
        return f"{imported}.".startswith(tuple(f"pacssl.{name}." for name in packages.split()))

    if not imported.startswith("pacssl.") or under(_BOOKKEEPING):
        return False
    if module != "data" and under("data"):  # readers count by the pixels that they gave
        return under("data.store")
    if module in ("prior", "posterior"):
        return not under("measure bounds quantities")
    if module == "frozen_network":  # a new probe or bound must not encode all images again
        return under("measure.inference") or not under("measure bounds quantities")
    if module != "certificate" and under("bounds") and module not in _PRESENTING:
        return under("bounds.moments bounds.scores")  # the rest lend a measurement its records
    return True


def module_fingerprint(module: str) -> str:
    """Of a user's module, found without importing it. An installed one counts with its package."""
    for root in (*map(Path, sys.path), Path.cwd()):
        if path := _find(root, module):
            package = module if root.name in ("site-packages", "dist-packages") else ""

            def counts(name: str, package: str = package) -> bool:
                return name.startswith(package) and name.partition(".")[0] != "pacssl"

            return digest(sorted(_module(file)[0] for file in import_closure(path, root, counts)))
    raise InputError(
        f"Cannot find the module {module}. Put its file in the working directory, or its folder "
        "on PYTHONPATH."
    )


def import_closure(script: Path, root: Path, counts: Callable[[str], bool]) -> set[Path]:
    """The files under `root` that `script` imports, directly or through modules that count."""
    found, waiting = set(), [script]
    while waiting:
        if (path := waiting.pop()) in found:
            continue
        found.add(path)
        for level, name in _module(path)[1]:
            base = path.parents[level - 1] if level else root
            if (level or counts(name)) and (imported := _find(base, name)):
                waiting.append(imported)
    return found


def _find(root: Path, module: str) -> Path | None:
    stem = root.joinpath(*module.split("."))
    return next((p for p in (stem / "__init__.py", Path(f"{stem}.py")) if p.is_file()), None)


@cache
def _module(path: Path) -> tuple[str, list[tuple[int, str]]]:
    """A file's digest, with the data files beside it that it names, and its imports."""
    try:
        tree = ast.parse(path.read_bytes(), path)
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}.") from error
    texts = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    beside = (path.parent / name for name in sorted(t for t in texts if isinstance(t, str)))
    files = [p for p in beside if p.suffix in (".csv", ".html", ".toml") and p.is_file()]
    contents = [file.read_text(encoding="utf-8", errors="replace") for file in files]
    return digest([_plain(tree), contents]), list(_imports(tree))


def _imports(tree: ast.AST) -> Iterator[tuple[int, str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = node.module or ""
            yield node.level, module
            yield from ((node.level, f"{module}.{a.name}".lstrip(".")) for a in node.names)


def _plain(node: Any) -> Any:
    """Unlike ast.dump, this skips the empty fields that new versions of Python add."""
    if isinstance(node, list):
        return [_plain(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return repr(node)
    if isinstance(node, ast.Raise):
        return "raise"
    fields = ((name, value) for name, value in ast.iter_fields(node) if value not in (None, []))
    return [type(node).__name__, {name: _plain(value) for name, value in fields}]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
