"""Read a YAML config as people save it."""

from pathlib import Path
from typing import Any

import yaml

from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record, read_text

MAX_CHARACTERS = 250_000
MAX_DEPTH = 32
TOO_DEEP = (
    f"is nested more than {MAX_DEPTH} levels deep, or has an alias that contains itself. "
    "Write its keys out plainly."
)
TOO_LONG = (
    f"has more than {MAX_CHARACTERS:,} characters, with its aliases written out. "
    "Use lists as grid axes, or split the study."
)


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would silently keep the last."""

    def fetch_flow_collection_start(self, TokenClass: Any) -> None:
        if self.flow_level > MAX_DEPTH:  # scanning on would take the square of the depth
            raise RecursionError
        super().fetch_flow_collection_start(TokenClass)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{name} is given twice", key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


# A date-like name or sentence stays text.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_config(path: Path) -> Record:
    if not path.exists():
        raise InputError(f"There is no config file {path}. `pacssl init` writes one.")
    if not path.is_file():  # reading a pipe could wait for ever
        raise InputError(f"The config {path} is a folder, pipe or device. Give a YAML file.")
    if path.stat().st_size > MAX_CHARACTERS:
        raise InputError(f"{path} {TOO_LONG}")
    return parse_config(read_text(path), str(path))


def parse_config(text: str, source: str) -> Record:
    lines = text.replace("\N{NO-BREAK SPACE}", " ").splitlines()  # as pasted from a web page
    try:
        loader = _Loader("\n".join(line.rstrip() for line in lines))
        nodes = loader.get_single_node()
        check_config(nodes, source)  # before `<<` expands any alias
        config = nodes and loader.construct_document(nodes)
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"{source} {TOO_DEEP}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(
            f"{source}{line}: {error.problem}. Indent with spaces; quote text that has `:` or `#`."
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{source} is not YAML: {error}") from None
    if not isinstance(config, dict):
        raise InputError(f"{source} holds no `key: value` lines. `pacssl init` writes an example.")
    return config


def check_config(config: Any, source: str = "The config") -> None:
    """Refuse a parsed config, or its YAML nodes, if it is circular, too deep or too large."""
    size, waiting = 0, [(config, 0)]
    while waiting:
        item, depth = waiting.pop()
        if isinstance(item, yaml.MappingNode):
            item = [node for pair in item.value for node in pair]
        elif isinstance(item, yaml.Node):
            item = item.value
        elif isinstance(item, dict):
            item = [*item, *item.values()]
        if isinstance(item, list | tuple):
            waiting += [(child, depth + 1) for child in item]
        size += len(item) if isinstance(item, str | list | tuple) else 0
        if depth > MAX_DEPTH or size > MAX_CHARACTERS:
            raise InputError(f"{source} {TOO_DEEP if depth > MAX_DEPTH else TOO_LONG}")
