"""Cut a module's syntax tree down to one definition and all in the module that can affect it.

Several stages, or a user's loss, objective and bound, can then share a file without making each
other stale. A statement is dropped only if it does nothing but define a name that is not used. In
case of doubt it stays.
"""

import ast
import re
import symtable
import sys
from collections.abc import Iterable

LIBRARIES = ("pacssl", "numpy", "scipy", "timm", "torch", "torchvision", "transformers")
"""Packages that hold none of a user's code, wherever they are installed."""

# These only wrap a definition. Any other decorator may also put it into a registry.
_PLAIN_DECORATOR = re.compile(r"(\w+\.)*(cache|lru_cache|dataclass|compile|no_grad|vectorize)\b")
# Code that does any of this can use a definition without naming it.
_LOOKS_UP_NAMES = re.compile(
    r"(?<![\w.])(globals\(|locals\(|vars\(\)|eval\(|exec\()"
    r"|sys\.modules|import_module|__import__|__globals__|__subclasses__"
)
_CONSTANT_NODES = ast.Constant, ast.Tuple, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop


def select_definition(module: ast.Module, name: str) -> ast.Module:
    """Return the statements of a module that can affect what it defines as `name`."""
    statements = [node for node in module.body if not _runs_only_as_script(node)]
    used = set().union(*map(_global_names, statements))
    defines: dict[ast.stmt, set[str]] = {}
    for node in statements:
        if _imports_users_code(node) and not _defined_names(node) & used:
            defines[node] = set()  # it is imported for its effect, and so must stay
        else:
            defines |= {part: _defined_names(part) for part in _split_import(node)}
    uses = {node: _global_names(node) for node in defines}

    def with_all_they_use(start: Iterable[ast.stmt]) -> set[ast.stmt]:
        found, waiting = set(), list(start)
        while waiting:
            if (node := waiting.pop()) not in found:
                found.add(node)
                waiting += (other for other in uses if defines[other] & uses[node])
        return found

    wanted = {name, "__getattr__"}  # by which a module can make a name up
    kept = with_all_they_use(node for node in uses if not defines[node] or defines[node] & wanted)
    # A call on import can change all that it reaches, though nothing uses its result.
    calls = [with_all_they_use([node]) for node in uses if _calls_on_import(node)]
    while more := [call for call in calls if not call <= kept and _share_state(call, kept)]:
        kept = kept.union(*more)
    selected = ast.Module([node for node in uses if node in kept], [])
    return module if _LOOKS_UP_NAMES.search(ast.unparse(selected)) else selected


def _runs_only_as_script(node: ast.stmt) -> bool:
    is_guard = isinstance(node, ast.If) and not node.orelse
    return is_guard and ast.unparse(node).startswith("if __name__ == '__main__':")


def _split_import(node: ast.stmt) -> list[ast.stmt]:
    """One import for each name of an import. Any other statement stays as it is."""
    if isinstance(node, ast.ImportFrom):
        return [ast.ImportFrom(node.module, [alias], node.level) for alias in node.names]
    return [ast.Import([alias]) for alias in node.names] if isinstance(node, ast.Import) else [node]


def _defined_names(node: ast.stmt) -> set[str]:
    """The names that a statement defines, or none if it does anything else and so must stay."""
    match node:
        case ast.FunctionDef() | ast.ClassDef():
            if all(_PLAIN_DECORATOR.match(ast.unparse(each)) for each in node.decorator_list):
                return {node.name} | _declared_global(node)
        case ast.Assign() | ast.AnnAssign():
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            parts = [part for target in targets for part in ast.walk(target)]
            if not any(isinstance(part, ast.Attribute | ast.Subscript) for part in parts):
                return {part.id for part in parts if isinstance(part, ast.Name)}
        case ast.Import() | ast.ImportFrom():
            return {each.asname or each.name.partition(".")[0] for each in node.names} - {"*"}
    return set()


def _declared_global(node: ast.stmt) -> set[str]:
    return {name for part in ast.walk(node) if isinstance(part, ast.Global) for name in part.names}


def _global_names(node: ast.stmt) -> set[str]:
    """The names of the module that a statement may read. A function's local variables are not."""
    names, scopes = set(), [symtable.symtable(ast.unparse(node), "<statement>", "exec")]
    while scopes:
        scopes += (scope := scopes.pop()).get_children()
        for symbol in scope.get_symbols():
            is_local = isinstance(scope, symtable.Function) and not symbol.is_global()
            if symbol.is_referenced() and not is_local:
                names.add(symbol.get_name())
    updated = (part.target for part in ast.walk(node) if isinstance(part, ast.AugAssign))
    if not isinstance(node, ast.FunctionDef):  # `symtable` does not count `x += 1` as reading x
        names |= {target.id for target in updated if isinstance(target, ast.Name)}
    return names | _declared_global(node)


def _calls_on_import(node: ast.stmt) -> bool:
    """Whether running the statement calls anything, as a class does with its bases."""
    run_at_once = node.args if isinstance(node, ast.FunctionDef) else node
    return any(isinstance(part, ast.Call | ast.ClassDef) for part in ast.walk(run_at_once))


def _share_state(one: set[ast.stmt], other: set[ast.stmt]) -> bool:
    """Whether both reach something that a call can change. All imported user's code is one such."""
    both_import = any(map(_imports_users_code, one)) and any(map(_imports_users_code, other))
    return both_import or any(map(_is_mutable, one & other))


def _is_mutable(node: ast.stmt) -> bool:
    match node:
        case ast.FunctionDef():
            return bool(_declared_global(node))
        case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
            return not all(
                isinstance(part, (*_CONSTANT_NODES, ast.Load)) for part in ast.walk(value)
            )
    return not isinstance(node, ast.Import | ast.ImportFrom)


def _imports_users_code(node: ast.stmt) -> bool:
    if isinstance(node, ast.ImportFrom):
        modules = ["" if node.level else node.module or ""]
    else:
        modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
    known = {*sys.stdlib_module_names, *LIBRARIES, "pydantic"}
    return any(module.partition(".")[0] not in known for module in modules)
