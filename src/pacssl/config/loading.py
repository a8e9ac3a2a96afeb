"""Read a config: from a YAML file, and from Snakemake's `--config KEY=VALUE`."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record, read_text

# These limits lie far above real use. They turn a mistake or a hostile file into an error, where it
# would otherwise hang the parser.
_MAX_CHARACTERS = 250_000
_MAX_DEPTH = 32
_TOO_LONG = (
    f"has more than {_MAX_CHARACTERS:,} characters, with its aliases written out. "
    "Use lists as grid axes, or split the study."
)
_TOO_DEEP = (
    f"is nested more than {_MAX_DEPTH} levels deep, or has an alias that contains itself. "
    "Write its keys out plainly."
)
_DOTTED_KEY = re.compile(r"[A-Za-z_]\w+(\.\w+)*")
_YAML_NULLS = ("null", "Null", "NULL", "~")


class _Loader(yaml.SafeLoader):
    """A loader that rejects a repeated key, of which PyYAML would silently keep the last."""

    def fetch_flow_collection_start(self, TokenClass: Any) -> None:
        if self.flow_level > _MAX_DEPTH:  # the scanner's time grows with the square of the depth
            raise RecursionError
        super().fetch_flow_collection_start(TokenClass)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{name} is given twice", key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


# A name that looks like a date stays text.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_config(path: Path) -> Record:
    """Read a YAML config file into a dictionary, without validating its keys."""
    if not path.exists():
        raise InputError(f"There is no config file {path}. `pacssl init` writes one.")
    if not path.is_file():  # reading a pipe could wait for ever
        raise InputError(f"The config {path} is a folder, pipe or device. Give a YAML file.")
    if path.stat().st_size > _MAX_CHARACTERS:
        raise InputError(f"{path} {_TOO_LONG}")
    return parse_config(read_text(path), str(path))


def parse_config(text: str, source: str) -> Record:
    """Parse the YAML text of a config. `source` is what error messages call it."""
    lines = text.replace("\N{NO-BREAK SPACE}", " ").splitlines()  # as pasted from a web page
    try:
        loader = _Loader("\n".join(line.rstrip() for line in lines))
        nodes = loader.get_single_node()
        check_config_size(nodes, source)  # before `<<` expands any alias
        config = nodes and loader.construct_document(nodes)
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"{source} {_TOO_DEEP}") from None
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


def check_config_size(config: Any, source: str = "The config") -> None:
    """Raise an error if a parsed config, or its YAML nodes, are circular, too deep or too large."""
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
        if isinstance(item, str | list | tuple):
            size += len(item)
        if depth > _MAX_DEPTH:
            raise InputError(f"{source} {_TOO_DEEP}")
        if size > _MAX_CHARACTERS:
            raise InputError(f"{source} {_TOO_LONG}")


def nest_dotted_keys(arguments: Iterable[str]) -> Iterator[str]:
    """Yield Snakemake's arguments, with `--config prior.epochs=4` written as `prior={epochs: 4}`.

    Snakemake itself rejects a key with a dot.
    """
    after_config = False
    for argument in arguments:
        if argument.startswith("--config="):
            yield "--config=" + _nest_entry(argument.removeprefix("--config="))
            after_config = False
        elif argument.startswith("-"):
            after_config = argument in ("--config", "-C")
            yield argument
        else:
            yield _nest_entry(argument) if after_config else argument


def _nest_entry(entry: str) -> str:
    key, equals, text = entry.partition("=")
    if not (equals and _DOTTED_KEY.fullmatch(key)):
        raise InputError(
            f"--config takes KEY=VALUE, as in prior.epochs=4, and {entry!r} is not that. Name a "
            "target before --config."
        )
    first, *inner = key.split(".")
    if not inner:
        return entry
    value = _parse_value(key, text)
    for name in reversed(inner):
        value = {name: value}
    return f"{first}={yaml.safe_dump(value, default_flow_style=True).strip()}"


def restore_override_types(config: Record, entries: Iterable[str]) -> Record:
    """Return `config` with the values of the `--config` entries typed as in a config file.

    Snakemake leaves `null`, and all numbers and booleans inside a block or a list, as text.
    """
    for entry in entries:
        key, _, text = entry.partition("=")
        if key in config and (text.startswith(("{", "[")) or text in _YAML_NULLS):
            typed = _parse_value(key, text)
            as_text = yaml.load(text, yaml.BaseLoader)
            config = config | {key: _replace_text(config[key], as_text, typed)}
    return config


def _parse_value(key: str, text: str) -> Any:
    return parse_config(f"value: {text}", f"--config {key}")["value"]


def _replace_text(current: Any, as_text: Any, typed: Any) -> Any:
    """Put in the typed values, except where a later entry or an importing workflow set others."""
    if current == as_text:
        return typed
    if not (isinstance(current, dict) and isinstance(as_text, dict)):
        return current
    keys = current.keys() & as_text.keys() & typed.keys()
    return current | {key: _replace_text(current[key], as_text[key], typed[key]) for key in keys}
