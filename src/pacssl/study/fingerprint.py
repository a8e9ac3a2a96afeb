"""Fingerprints of settings and of code. Comments, docstrings and layout do not count."""

import ast
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from pacssl.errors import InputError
from pacssl.storage import digest

SOURCE_ROOT = Path(__file__).parents[2]


@cache
def code_fingerprint(script: Path, root: Path = SOURCE_ROOT, package: str = "pacssl") -> str:
    """Of a script and of all that it imports from `package`, directly or not."""
    return digest(sorted(_module(path)[0] for path in import_closure(script, root, package)))


def module_fingerprint(module: str) -> str:
    """Of a user's module, found without importing it. An installed one counts with its package."""
    for root in (*map(Path, sys.path), Path.cwd()):
        if path := _find(root, module):
            installed = root.name in ("site-packages", "dist-packages")
            return code_fingerprint(path, root, module if installed else "")
    raise InputError(
        f"encoder.name: cannot find the module {module}. Put its file in the working directory, "
        "or its folder on PYTHONPATH."
    )


def import_closure(script: Path, root: Path, package: str) -> set[Path]:
    """The files under `root` that `script` imports, keeping to names that start with `package`."""
    found, waiting = set(), [script]
    while waiting:
        if (path := waiting.pop()) in found:
            continue
        found.add(path)
        for level, name in _module(path)[1]:
            base = path.parents[level - 1] if level else root
            if (level or name.startswith(package)) and (imported := _find(base, name)):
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
    files = [p for p in beside if p.suffix in (".html", ".toml") and p.is_file()]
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
    fields = ((name, value) for name, value in ast.iter_fields(node) if value not in (None, []))
    return [type(node).__name__, {name: _plain(value) for name, value in fields}]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
