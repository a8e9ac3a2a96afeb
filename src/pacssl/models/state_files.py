"""Weights that were trained elsewhere: a state dict or a whole checkpoint. No code in it is run."""

import pickle
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from pacssl.data.source import some
from pacssl.models.pretrained import Backbone
from pacssl.utils.errors import InputError

_UNUSED = ("num_batches_tracked", "mask_token")  # in evaluation mode
_NO_BACKBONE = re.compile(r"head|proj|pred|classif|queue|prototype|^fc\.")


class _Inert:
    """Stands in for every class and function that a checkpoint names, such as its options'."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None: ...

    def __setstate__(self, state: Any) -> None: ...


def load_state(backbone: Backbone, path: Path, prefix: str | None) -> None:
    """From the one prefix of names that fits."""
    module, heads = backbone.module.get_submodule(backbone.naming.path), backbone.heads
    state, wanted = dict(_tensors(_read(path))), module.state_dict()
    # An nn.Sequential of a network's children numbers them.
    numbers = {name: str(number) for number, (name, _) in enumerate(module.named_children())}
    numbered = {re.sub(r"^[^.]+", lambda m: numbers.get(m[0], m[0]), key): key for key in wanted}
    found: dict[str, dict[str, Tensor]] = {}
    for names in (dict(zip(wanted, wanted, strict=True)), numbered):
        for start in _prefixes(state, names):
            under = {k.removeprefix(start): t for k, t in state.items() if k.startswith(start)}
            found.setdefault(start, {names.get(key, key): t for key, t in under.items()})
    if prefix is not None:
        found = _chosen(found, prefix, path)
    # A library may have renamed even the first tensor since the file was written.
    found = {k: backbone.naming.installed(under) for k, under in (found or {"": state}).items()}
    faults = {start: _misfit(under, wanted, heads) for start, under in found.items()}
    fitting = [start for start, fault in faults.items() if not fault]
    if len(fitting) > 1:
        raise InputError(
            f"{path} holds several networks that fit: {', '.join(f or '(none)' for f in fitting)} "
            "Name one with `weights_prefix`."
        )
    if not fitting:
        nearest = max(found, key=lambda start: len(found[start].keys() & wanted))
        raise InputError(f"{path} holds the weights of another architecture. {faults[nearest]}")
    module.load_state_dict(wanted | {k: t for k, t in found[fitting[0]].items() if k in wanted})


def _prefixes(state: Mapping[str, Tensor], names: Mapping[str, str]) -> list[str]:
    """Those before the module's first name."""
    first = next(iter(names), "")
    return [key.removesuffix(first) for key in state if f".{key}".endswith(f".{first}")]


def _chosen(found: dict[str, Any], prefix: str, path: Path) -> dict[str, Any]:
    """A part of a prefix will do, such as `teacher`; a whole one wins."""
    part = f".{prefix.strip('.')}.".replace("..", ".")
    whole = {
        k: v for k, v in found.items() if part in (f".{k}", f".{k}".replace(".state_dict.", ".", 1))
    }
    if not (chosen := whole or {k: v for k, v in found.items() if part in f".{k}"}):
        listed = ", ".join(filter(None, found)) or "none"
        raise InputError(
            f"`weights_prefix`: {path} has no network under {prefix}. Its prefixes: {listed}"
        )
    return chosen


def _misfit(
    given: Mapping[str, Tensor], wanted: Mapping[str, Tensor], heads: tuple[str, ...]
) -> str:
    layers = tuple(f"{head}." for head in heads)
    faults = {
        "Missing": [key for key in wanted if key not in given and not key.endswith(_UNUSED)],
        "Not in the encoder": [
            key
            for key in given
            if key not in wanted
            and not key.startswith(layers)
            and not _NO_BACKBONE.search(key.partition(".")[0] + ".")
        ],
        "Of another shape": [
            f"{key} {list(given[key].shape)} for {list(tensor.shape)}"
            for key, tensor in wanted.items()
            if key in given and given[key].shape != tensor.shape
        ],
    }
    return " ".join(f"{kind}: {some(names)}." for kind, names in faults.items() if names)


def _tensors(node: Any, key: str = "", depth: int = 0) -> Iterator[tuple[str, Tensor]]:
    if isinstance(node, Tensor):
        yield key, node
    elif isinstance(node, dict) and depth < 4:
        for name, value in node.items():
            if not str(name).startswith("optimizer"):
                yield from _tensors(value, f"{key}.{name}".removeprefix("."), depth + 1)


def _read(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"`weights`: {path} is not a file.")
    named: list[str] = []
    try:
        with path.open("rb") as file:  # the Hub's cache keeps its files without a suffix
            if file.read(9)[8:] == b"{":
                return load_file(path)
        with suppress(ValueError):  # the format before PyTorch 1.6 cannot be listed
            named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([(_Inert, name) for name in named]):
            state = torch.load(path, map_location="cpu", weights_only=True)
    except (
        pickle.PickleError,
        SafetensorError,
        RuntimeError,
        EOFError,
        LookupError,
        TypeError,
    ) as e:
        cause = (
            f"holds more than tensors ({some(named)})"
            if named
            else "is damaged, or holds more than tensors"
        )
        raise InputError(
            f"{path} {cause}. Save the module's state_dict() alone, with safetensors or torch.save."
        ) from e
    if not any(True for _ in _tensors(state)) or not isinstance(state, dict):
        held = f": it holds more than tensors ({some(named)})" if named else ""
        raise InputError(f"{path} is not a dictionary of tensors{held}. Save a state_dict().")
    return state
