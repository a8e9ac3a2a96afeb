"""Fingerprints of code. Comments, docstrings, layout and the words of errors do not count."""

import ast
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any

from pacssl.store.layout import FUNCTIONS, STAGES
from pacssl.utils.errors import InputError
from pacssl.utils.plugins import search_working_directory, split_import_path
from pacssl.utils.storage import Record, digest

PACKAGE = Path(__file__).parents[1]
# A wheel carries the workflow inside the package; a checkout has it at the top.
HOME = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parents[1]
_INPUT_OUTPUT = (
    "utils.storage utils.errors utils.progress utils.locks utils.written stages.running "
    "runtime.cards runtime.slots "
    "runtime.checkpoint store.behaviour store.code store.kept store.layout store.legacy "
    "store.records store.resuming store.written"
)
"""These read and write files, find devices or show progress. No other module is exempt."""
_CERTIFYING = "bounds certificates classifier"
_EVALUATING = f"evaluation store.sketches store.features {_CERTIFYING}"
_PRESENTING = [name for name, stage in STAGES.items() if stage.presents]
_LIBRARY_FOLDERS = ("site-packages", "dist-packages")
# A checkout of one of these on the path is too large to parse. Their effect is in the output.
_LIBRARIES = ("pacssl", "numpy", "scipy", "timm", "torch", "torchvision", "transformers")


def stage_code(module: str, settings: Record) -> dict[str, str]:
    """A fingerprint of each file that can change the result of `stages/MODULE.py`, users' too."""
    names = {split_import_path(name)[0] for name in own_parts(settings.get("recipe", {})).values()}
    own = {name: module_fingerprint(name) for name in sorted(names)}
    return _library_code(module) | own if own else _library_code(module)


def own_parts(recipe: Record) -> dict[str, str]:
    """The `module:Class` of its `encoder`, `loss` and `augment`, where these are a user's."""
    names = {key: recipe.get(key, {}).get("name") or "" for key in ("encoder", "loss", "augment")}
    return {k: name for k, name in names.items() if "/" not in name and split_import_path(name)[0]}


def script_of(module: str) -> Path:
    return HOME / "workflow" / "scripts" / f"{module}.py"


@cache
def _library_code(module: str) -> dict[str, str]:
    path = PACKAGE / "stages" / f"{FUNCTIONS.get(module, [module])[0]}.py"
    files = import_closure([path], lambda name: [PACKAGE.parent] if _counts(name, module) else [])
    if PACKAGE / "losses" / "registry.py" in files:  # a user's loss may build on any of these
        files |= set(PACKAGE.glob("losses/*.py"))
    found = {file.relative_to(PACKAGE).as_posix(): _module(file)[0] for file in sorted(files)}
    if (script := script_of(module)).exists():
        found[f"scripts/{module}.py"] = _module(script)[0]
    return found


def _counts(imported: str, module: str) -> bool:
    def under(packages: str) -> bool:
        return f"{imported}.".startswith(tuple(f"pacssl.{name}." for name in packages.split()))

    if not imported.startswith("pacssl.") or under(_INPUT_OUTPUT):
        return False
    if under("certificates.population"):
        return True
    if module != "data" and under("data"):  # readers count by the pixels that they gave
        return under("data.store data.rows")
    if module in ("prior", "posterior"):
        return not under(_EVALUATING)
    if module == "frozen_network":  # a new probe or bound must not encode all images again
        return under("evaluation.inference") or not under(_EVALUATING)
    # Other stages only borrow the types of their records from these.
    return module == "certificate" or module in _PRESENTING or not under(_CERTIFYING)


def module_fingerprint(module: str, beyond_its_folder: bool = True) -> str:
    """Of a user's module and the modules of theirs that it imports. It imports none of them.

    An installed one counts with its own package. Format version 1 looked only in its folder.
    """
    search_working_directory()
    roots = [root for root in _roots(module) if _find(root, module)]
    if not roots:
        raise InputError(
            f"Cannot find the module {module}. Put its file in the working directory, or its "
            "folder on PYTHONPATH."
        )
    installed = _holds_libraries(roots[0])
    everywhere = beyond_its_folder and not installed

    def places(name: str) -> list[Path]:
        if installed:
            return roots[:1] if name.startswith(module) else []
        if name.partition(".")[0] in _LIBRARIES:
            return []
        return [r for r in _roots(name) if not _holds_libraries(r)] if everywhere else roots[:1]

    files = import_closure(_files(roots[:1], module, everywhere), places, everywhere)
    return digest(sorted(_module(file)[0] for file in files))


def _roots(module: str) -> list[Path]:
    """The folders below which Python would find it: those of the path, or an editable install's."""
    top = module.partition(".")[0]
    for finder in sys.meta_path:
        if hasattr(finder, "find_spec") and (spec := finder.find_spec(top, None)):
            places = spec.submodule_search_locations or [str(spec.origin)] * spec.has_location
            return [Path(place).absolute().parent for place in places]
    return []


@cache
def _holds_libraries(root: Path) -> bool:
    standard = root.is_relative_to(sysconfig.get_path("stdlib"))
    return standard or root.name in _LIBRARY_FOLDERS or any(root.glob("*.dist-info"))


def import_closure(
    scripts: Iterable[Path], roots_of: Callable[[str], list[Path]], packages: bool = False
) -> set[Path]:
    """The files that `scripts` import, directly or not, from the folders that `roots_of` gives.

    With `packages`, these include each `__init__.py` that an import passes through.
    """
    found, waiting = set(), list(scripts)
    while waiting:
        if (path := waiting.pop()) not in found:
            found.add(path)
            for level, name in _module(path)[1]:
                roots = [*path.parents[level - 1 : level]] if level else roots_of(name)
                waiting += _files(roots, name, packages)
    return found


def _files(roots: list[Path], module: str, packages: bool) -> list[Path]:
    names = accumulate(module.split("."), "{}.{}".format) if packages else [module]
    return [file for name in names for root in roots if (file := _find(root, name))]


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
