"""Fingerprints of source code, by which a stored result is known to be stale after an edit.

A stage's code is its function and all that the function imports, directly or not, apart from the
packages that cannot change its numbers. Comments, docstrings, layout and the wording of errors do
not count. The code is parsed and never imported, so planning a study needs no PyTorch.

A stage function, an objective and a user's class count with just the parts of their own file that
they use. A file that they import counts as a whole. A fingerprint's label is the path of one of
pacssl's files, or the `module:name` of something that the config names.
"""

import ast
import hashlib
import os
import sys
import sysconfig
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from pacssl.store.definitions import LIBRARIES, select_definition
from pacssl.store.layout import FUNCTIONS, STAGES
from pacssl.utils.errors import InputError
from pacssl.utils.plugins import search_working_directory, split_import_path
from pacssl.utils.storage import Record, digest, read_record, write_record

PACKAGE = Path(__file__).parents[1]
HOME = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parents[1]
"""The folder of the Snakefile. A wheel has it inside the package, and a checkout at the top."""

PLUMBING = (
    "runtime.devices",
    "stages.running",
    "store.behaviour",
    "store.definitions",
    "store.fingerprints",
    "store.kept",
    "store.layout",
    "store.live_curve",
    "store.migration",
    "store.records",
    "store.sketches",
    "store.tensor_files",
    "utils.errors",
    "utils.output_files",
    "utils.progress",
    "utils.storage",
)
"""Modules that count for no stage. They read and write files, find devices or show progress."""
PREPARED_DATA = "data.store"
"""The module that opens a prepared data set. It counts even where the rest of `data` does not."""
FROZEN_ENCODING = "stages.frozen_network"
"""The module that builds and runs a frozen encoder."""
OBJECTIVES = "training.objectives"
"""The module of the built-in objectives. Each of them counts only for the trainings that use it."""

_LIBRARY_FOLDERS = ("site-packages", "dist-packages")
_DATA_SUFFIXES = (".csv", ".html", ".toml")
# A cached file may be missing or damaged, its folder read-only, or the user without a home.
_CACHE_ERRORS = InputError, OSError, RuntimeError

RootFinder = Callable[[str], list[Path]]
"""Gives the folders in which to look for an imported module, or none to leave it out."""


class ParsedCode(NamedTuple):
    """The fingerprint of some code, and what it imports."""

    fingerprint: str
    imports: list[tuple[int, str]]
    """The level of each import, which is 0 unless it is relative, and the name that it imports."""
    data_names: list[str]
    """The strings in it that could name a data file beside it, such as a template."""


def ignored_packages(stage: str) -> tuple[str, ...]:
    """Return the packages whose code cannot change the numbers of a stage that imports them.

    The package `data` decides the decoded images, whose checksum is in the key of every later
    stage. A costly stage stores no text for people. A prior and a posterior take only checks and
    types from `evaluation`.
    """
    if stage == "data":
        return ()
    if stage in ("prior", "posterior"):
        return ("data", "utils.text", "evaluation")
    return ("data", "utils.text") if STAGES[stage].costly else ("data",)


def fingerprint_stage(stage: str, function: str, settings: Record) -> dict[str, str]:
    """Return a fingerprint of each file that can change the result of a job, the user's included.

    `function` is the name of the stage function that the job calls with `settings`.
    """
    if function == "copy_training":  # a copy is as current as the code that trained it
        function = FUNCTIONS[stage]
    library = _fingerprint_function(stage, function)
    if function in ("train_prior", "train_posterior") and ":" not in _objective(settings):
        library = _fingerprint_objective(stage, _objective(settings)) | library
    if stage == "search":  # it trains as the other two do, and scores by `bernstein`
        names = {"bernstein", "classic", *map(_objective, _candidates(settings))}
        for name in sorted(name for name in names if ":" not in name):
            library = _fingerprint_objective("posterior", name) | library
    custom = fingerprint_custom_code(path for _, path, _ in custom_code(stage, settings))
    return library | custom if custom else library  # thousands of jobs then share one dictionary


def fingerprint_frozen_encoding(encoder: Record) -> dict[str, str]:
    """Return the fingerprints of the code that turns images into a frozen encoder's features.

    They leave out probes and bounds, so that a new one encodes no image again.
    """
    custom = fingerprint_custom_code(custom_parts({"encoder": encoder}).values())
    return _fingerprint_library("prior", [_file_of(FROZEN_ENCODING)]) | custom


def snapshot_library() -> None:
    """Make this process fingerprint pacssl's source as it is now, whatever is edited later.

    A module that is already imported goes on running its old code. Its results must not pass for
    those of the edited code.
    """
    for path in PACKAGE.rglob("*.py"):
        _read_once(path)


def custom_parts(recipe: Record) -> dict[str, str]:
    """Return the `module:Class` of a recipe's `encoder`, `loss` and `augment`, if user-defined."""
    names = {
        part: recipe.get(part, {}).get("name") or "" for part in ("encoder", "loss", "augment")
    }
    if "/" in names["encoder"]:  # a published model
        del names["encoder"]
    return {part: name for part, name in names.items() if split_import_path(name)[0]}


def custom_code(stage: str, settings: Record) -> list[tuple[str, str, Record]]:
    """Return each piece of a user's code that a job depends on, with the recipe that uses it.

    A piece is given by its kind and its `module:name`. The kinds are those of `custom_parts`,
    `objective` and `bound`.
    """
    if stage == "search":
        return [piece for one in _candidates(settings) for piece in custom_code("posterior", one)]
    recipe = settings.get("recipe", {})
    code = list(custom_parts(recipe).items())
    if stage == "posterior" and ":" in _objective(settings):
        code.append(("objective", _objective(settings)))
    code += [("bound", path) for path in settings.get("bounds", [])]
    return [(kind, name, recipe) for kind, name in code]


def _candidates(settings: Record) -> list[Record]:
    """The candidates of a search, each in the form of a posterior's settings."""
    return [{"recipe": recipe} for recipe in settings.get("recipes", {}).values()]


def _objective(settings: Record) -> str:
    """The objective of a training. A prior's recipe has no `posterior`, and it takes `classic`."""
    return settings.get("recipe", {}).get("posterior", {}).get("objective", "classic")


@cache
def find_stage_function(function: str) -> tuple[Path, list[str]]:
    """Return the file in `stages/` that defines a stage function, and its parameters' names."""
    for path in sorted(PACKAGE.glob("stages/*.py")):
        if f"\ndef {function}(".encode() in _read_once(path):
            functions = (node for node in _parse(path).body if isinstance(node, ast.FunctionDef))
            parameters = next(node.args for node in functions if node.name == function)
            return path, [parameter.arg for parameter in parameters.args + parameters.kwonlyargs]
    raise LookupError(f"No module of pacssl.stages defines the function {function}.")


@cache
def _fingerprint_function(stage: str, function: str) -> dict[str, str]:
    return _fingerprint_definition(stage, find_stage_function(function)[0], function)


@cache
def _fingerprint_objective(stage: str, name: str) -> dict[str, str]:
    # The config names a posterior's objective, so `keep_weights` must not accept another.
    label = f"pacssl.{OBJECTIVES}:{name}" if stage == "posterior" else None
    return _fingerprint_definition(stage, _file_of(OBJECTIVES), name, label)


def _fingerprint_definition(
    stage: str, path: Path, name: str, label: str | None = None
) -> dict[str, str]:
    """The fingerprints of one function in pacssl's file `path`, and of the files that it needs."""
    code = _read_definition(path, name)
    imported = _imported_files(path, code, partial(_library_roots, stage))
    fingerprint = {label or path.relative_to(PACKAGE).as_posix(): code.fingerprint}
    return fingerprint | _fingerprint_library(stage, imported)


def _file_of(module: str) -> Path:
    return PACKAGE / f"{module.replace('.', '/')}.py"


def _fingerprint_library(stage: str, files: Iterable[Path]) -> dict[str, str]:
    roots_of = partial(_library_roots, stage)
    files = import_closure(files, roots_of)
    losses = set(PACKAGE.glob("losses/*.py"))
    if files & losses:  # a user's loss may build on any of them
        files |= import_closure(losses, roots_of)
    return {
        file.relative_to(PACKAGE).as_posix(): _read_module(file).fingerprint
        for file in sorted(files)
    }


def _library_roots(stage: str, imported: str) -> list[Path]:
    """The `RootFinder` that follows only those imports of pacssl that count for a stage."""

    def is_in(names: Container[str]) -> bool:
        package, module, *_ = *imported.split(".")[1:], ""
        return package in names or f"{package}.{module}" in names

    if not imported.startswith("pacssl.") or is_in([*PLUMBING, OBJECTIVES]):
        return []
    return [PACKAGE.parent] if is_in([PREPARED_DATA]) or not is_in(ignored_packages(stage)) else []


def fingerprint_custom_code(paths: Iterable[str]) -> dict[str, str]:
    """Return the fingerprint of each of a user's classes and functions, by its `module:name`."""
    split = map(split_import_path, paths)
    return {f"{module}:{name}": fingerprint_custom_module(module, name) for module, name in split}


def fingerprint_custom_module(
    module: str, definition: str | None = None, beyond_its_folder: bool = True
) -> str:
    """Return one fingerprint of a user's module and of all their modules that it imports.

    With the name of a `definition` in the module, only what can affect that definition counts.
    An installed module counts together with its own package alone. Without `beyond_its_folder`,
    only the imports below the module's folder on the path count, as in format version 1.
    """
    search_working_directory()
    roots = [root for root in _python_roots(module) if _find_file(root, module)]
    if not roots:
        raise InputError(
            f"Cannot find the module {module}. Put its file in the working directory, or its "
            "folder on PYTHONPATH."
        )
    installed = _holds_libraries(roots[0])
    everywhere = beyond_its_folder and not installed

    def roots_of(name: str) -> list[Path]:
        if installed:
            return roots[:1] if name.startswith(module) else []
        # A checkout of a library on the path is too large to parse. Its effect shows in the output
        # of the user's code, which `pacssl.store.behaviour` fingerprints.
        if name.partition(".")[0] in LIBRARIES:
            return []
        if everywhere:
            return [root for root in _python_roots(name) if not _holds_libraries(root)]
        return roots[:1]

    *packages, own = _find_files(roots[:1], module, everywhere)
    code = _read_definition(own, definition) if definition else _read_module(own)
    imported = [*packages, *_imported_files(own, code, roots_of, everywhere)]
    files = {file: _read_module(file) for file in import_closure(imported, roots_of, everywhere)}
    return digest(sorted(each.fingerprint for each in ({own: code} | files).values()))


def _python_roots(module: str) -> list[Path]:
    """The folders below which Python would find a module: on the path, or an editable install's."""
    top = module.partition(".")[0]
    for finder in sys.meta_path:
        if hasattr(finder, "find_spec") and (spec := finder.find_spec(top, None)):
            file = [str(spec.origin)] if spec.has_location else []
            return [
                Path(path).absolute().parent for path in spec.submodule_search_locations or file
            ]
    return []


@cache
def _holds_libraries(root: Path) -> bool:
    standard = root.is_relative_to(sysconfig.get_path("stdlib"))
    return standard or root.name in _LIBRARY_FOLDERS or any(root.glob("*.dist-info"))


def import_closure(
    files: Iterable[Path], roots_of: RootFinder, packages: bool = False
) -> set[Path]:
    """Return `files` and all that they import, directly or not, from the folders of `roots_of`.

    With `packages`, this includes each `__init__.py` that an import passes through.
    """
    closure, waiting = set(), list(files)
    while waiting:
        if (path := waiting.pop()) not in closure:
            closure.add(path)
            waiting += _imported_files(path, _read_module(path), roots_of, packages)
    return closure


def _imported_files(
    path: Path, code: ParsedCode, roots_of: RootFinder, packages: bool = False
) -> Iterator[Path]:
    for level, name in code.imports:
        roots = list(path.parents[level - 1 : level]) if level else roots_of(name)
        yield from _find_files(roots, name, packages)


def _find_files(roots: list[Path], module: str, packages: bool) -> list[Path]:
    names = accumulate(module.split("."), "{}.{}".format) if packages else [module]
    return [file for name in names for root in roots if (file := _find_file(root, name))]


def _find_file(root: Path, module: str) -> Path | None:
    stem = f"{root}/{module.replace('.', '/')}"  # as text, which is several times as fast
    return next(map(Path, filter(os.path.isfile, [f"{stem}/__init__.py", f"{stem}.py"])), None)


@cache
def _read_module(path: Path) -> ParsedCode:
    """Parsing the library takes seconds, so the result is kept in the user's cache folder."""
    if not path.is_relative_to(PACKAGE):
        return _summarise(path, _parse(path))
    with suppress(*_CACHE_ERRORS):
        kept = read_record(_cache_file(path), "fingerprint")
        code = ParsedCode(kept["fingerprint"], [*map(tuple, kept["imports"])], kept["data_names"])
        if not _data_files(path, code.data_names):  # whose contents are not in the key
            return code
    code = _summarise(path, _parse(path))
    if not _data_files(path, code.data_names):
        with suppress(*_CACHE_ERRORS):
            write_record(_cache_file(path), "fingerprint", code._asdict())
    return code


def _cache_file(module: Path) -> Path:
    key = hashlib.sha256(sys.version.encode() + _read_once(Path(__file__)) + _read_once(module))
    folder = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(folder, "pacssl", "fingerprints", f"{key.hexdigest()}.json")


@cache
def _read_definition(path: Path, name: str) -> ParsedCode:
    with suppress(SyntaxError):  # one that only the compiler finds, and that the import reports
        return _summarise(path, select_definition(_parse(path), name))
    return _read_module(path)


@cache
def _read_once(path: Path) -> bytes:
    return path.read_bytes()


def _parse(path: Path) -> ast.Module:
    try:
        return ast.parse(_read_once(path), path)
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}.") from error


def _summarise(path: Path, tree: ast.Module) -> ParsedCode:
    """The fingerprint includes the data files, such as templates, that the code names beside it."""
    strings, imports = set[str](), list[tuple[int, str]]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            strings.add(node.value)
        elif isinstance(node, ast.Import):
            imports += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):  # each name may be a module, or a thing in one
            module = node.module or ""
            names = [f"{module}.{alias.name}".lstrip(".") for alias in node.names]
            imports += [(node.level, name) for name in (module, *names)]
    data_names = sorted(name for name in strings if name.endswith(_DATA_SUFFIXES))
    files = _data_files(path, data_names)
    contents = [file.read_text(encoding="utf-8", errors="replace") for file in files]
    return ParsedCode(digest([_dump(tree), contents]), imports, data_names)


def _data_files(module: Path, names: list[str]) -> list[Path]:
    files = (module.parent / name for name in names)
    return [file for file in files if file.suffix in _DATA_SUFFIXES and file.is_file()]


def _dump(node: Any) -> Any:
    """A syntax tree as JSON. Unlike `ast.dump`, it skips the empty fields that new Pythons add."""
    if isinstance(node, list):
        return [_dump(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return repr(node)
    if isinstance(node, ast.Raise):
        return "raise"
    fields = ((name, value) for name, value in ast.iter_fields(node) if value not in (None, []))
    return [type(node).__name__, {name: _dump(value) for name, value in fields}]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
