"""Read a YAML config as people save it."""

from pathlib import Path
from typing import Any

import yaml

from pacssl.errors import InputError
from pacssl.storage import Record, read_text


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [key.value for key, _ in node.value]
        for place, (key, _) in enumerate(node.value):
            if key.value in names[:place]:
                raise yaml.MarkedYAMLError(
                    None, None, f"{key.value} is given twice", key.start_mark
                )
        return super().construct_mapping(node, deep)


# A date-like name or sentence stays text.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_config(path: Path) -> Record:
    if not path.is_file():
        raise InputError(f"There is no config file {path}. `pacssl init` writes one.")
    return parse_config(read_text(path), str(path))


def parse_config(text: str, source: str) -> Record:
    lines = text.replace("\N{NO-BREAK SPACE}", " ").splitlines()  # as pasted from a web page
    try:
        config = yaml.load("\n".join(line.rstrip() for line in lines), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(
            f"{source}{line}: {error.problem}. Indent with spaces; quote text that has `:` or `#`."
        ) from None
    except yaml.YAMLError as error:
        raise InputError(f"{source} is not YAML: {error}") from None
    if not isinstance(config, dict):
        raise InputError(f"{source} holds no `key: value` lines. `pacssl init` writes an example.")
    return config
