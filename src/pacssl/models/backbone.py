"""`Backbone`, a feature extractor with its preprocessing, and loading its weights from a file.

Such a file is a state dict or a whole training checkpoint, and no code in it is run. A checkpoint
may nest its tensors, and hold several networks, such as a student and a teacher. Nested keys are
joined by dots, so each network has a prefix of its own.
"""

import hashlib
import pickle
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from pacssl.models.encoder_settings import Preprocessing
from pacssl.runtime.tensors import Tensors, named_tensors
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record
from pacssl.utils.text import format_list

_PIXELS_AT_ONCE = 2**20
_UNUSED_IN_EVALUATION = ("num_batches_tracked", "mask_token")
_NOT_OF_A_BACKBONE = re.compile(r"head|proj|pred|classif|queue|prototype|^fc\.")
_READ_ERRORS = pickle.PickleError, SafetensorError, RuntimeError, EOFError, LookupError, TypeError
_MAX_NESTING = 4


class TensorNames:
    """Translates between the names in a library's weight files and those in its modules.

    A library may rename a module's tensors in any release, but it keeps reading its old files. So
    weights are stored under the files' names. This base class is for names that are the same.
    """

    submodule = ""
    """Where the library's own model is within the backbone's module."""

    def to_file(self, tensors: Tensors) -> Tensors:
        """Rename a module's tensors as the library's files name them."""
        return tensors

    def from_file(self, tensors: Tensors) -> Tensors:
        """Rename a file's tensors as the installed library does. Missing ones stay missing.

        A tensor for which the model has no place is kept, so that the caller can report it.
        """
        return tensors


@dataclass(frozen=True)
class Backbone:
    """A module that maps normalised images to features, with what is known about it."""

    module: nn.Module
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    removed_heads: tuple[str, ...] = ()
    """The names of the classifier's layers, which a weights file may still hold."""
    names: TensorNames = field(default_factory=TensorNames)
    library: str | None = None
    """The package that defines the architecture."""
    commit: str | None = None
    """The commit of the Hugging Face repository that the weights came from."""
    architecture: Record = field(default_factory=dict)
    """Entries for a weights file's header, from which the module can be rebuilt offline."""

    def checksum(self) -> str:
        """Return a hash of the module's parameters and buffers."""
        digest = hashlib.sha256()
        for name, tensor in named_tensors(self.module).items():
            values = tensor.detach().cpu().contiguous().view(-1)
            digest.update(name.encode())
            digest.update(values.view(torch.uint8).numpy().data)
        return digest.hexdigest()


class Preprocessed(nn.Module):
    """A module behind its preprocessing: resizing, cropping and normalising pixels in [0, 1]."""

    rows: Tensor
    columns: Tensor
    mean: Tensor
    std: Tensor

    def __init__(self, module: nn.Module, steps: Preprocessing, shape: tuple[int, ...]) -> None:
        """`shape` is the height, width and channels of the images that it will be given."""
        super().__init__()
        self.module, self._bgr = module, steps.bgr
        height, width, given_channels = shape
        channels = steps.channels or given_channels
        if not {len(steps.mean), len(steps.std)} <= {1, channels}:
            raise InputError(
                f"`mean` and `std` take one value, or one for each of {channels} channels."
            )
        if channels < given_channels:
            raise InputError("The encoder takes gray images. Store them so, with `channels: 1`.")
        has_its_size = steps.size == steps.resized_side == height == width
        self._resizes = steps.size is not None and not has_its_size
        self.register_buffer("rows", _resampling_matrix(height, steps))
        self.register_buffer("columns", _resampling_matrix(width, steps))
        for name, values in ("mean", steps.mean), ("std", steps.std):
            self.register_buffer(name, torch.tensor(values).expand(channels).view(-1, 1, 1).clone())

    def forward(self, pixels: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            return self._features(pixels)
        parts = pixels.split(max(1, _PIXELS_AT_ONCE // (len(self.rows) * len(self.columns))))
        return torch.cat([self._features(part) for part in parts])

    def _features(self, pixels: Tensor) -> Tensor:
        if self._resizes:
            pixels = (self.rows @ pixels @ self.columns.T).clamp(0, 1)
        pixels = (pixels - self.mean) / self.std
        return self.module((pixels.flip(1) if self._bgr else pixels).contiguous()).flatten(1)


def _resampling_matrix(side: int, steps: Preprocessing) -> Tensor:
    """Express Pillow's resizing and central crop of one axis as a matrix, which ONNX can apply."""
    size, resized = steps.size or side, steps.resized_side or side
    identity = Image.fromarray(np.eye(side, dtype=np.float32))
    matrix = identity.resize((side, resized), Image.Resampling[steps.interpolation.upper()])
    first = round((resized - size) / 2)
    return torch.tensor(np.asarray(matrix)[first : first + size])


def load_state_file(backbone: Backbone, path: Path, prefix: str | None) -> None:
    """Load the one network in a file that fits the backbone. `prefix` chooses among several."""
    module = backbone.module.get_submodule(backbone.names.submodule)
    state, expected = dict(_flatten(_read_file(path))), module.state_dict()
    networks = _find_networks(state, module)
    if prefix is not None:
        networks = _select_by_prefix(networks, prefix, path)
    # If none was found, the library may have renamed even the first tensor since.
    networks = {k: backbone.names.from_file(v) for k, v in (networks or {"": state}).items()}
    mismatches = {
        name: _describe_mismatch(tensors, expected, backbone.removed_heads)
        for name, tensors in networks.items()
    }
    fitting = [name for name, mismatch in mismatches.items() if not mismatch]
    if len(fitting) > 1:
        raise InputError(
            f"{path} holds several networks that fit: {', '.join(f or '(none)' for f in fitting)} "
            "Name one with `weights_prefix`."
        )
    if not fitting:
        nearest = max(networks, key=lambda name: len(networks[name].keys() & expected))
        raise InputError(f"{path} holds the weights of another architecture. {mismatches[nearest]}")
    tensors = networks[fitting[0]]
    module.load_state_dict({key: tensors.get(key, present) for key, present in expected.items()})


def _find_networks(state: Tensors, module: nn.Module) -> dict[str, Tensors]:
    """Return the tensors under each prefix that is followed by the module's first tensor's name."""
    keys = list(module.state_dict())
    # A network's children are often wrapped in an nn.Sequential, which numbers them instead.
    numbers = {name: str(number) for number, (name, _) in enumerate(module.named_children())}
    numbered = {re.sub(r"^[^.]+", lambda m: numbers.get(m[0], m[0]), key): key for key in keys}
    networks: dict[str, Tensors] = {}
    for to_key in ({key: key for key in keys}, numbered):
        first = next(iter(to_key), "")
        for prefix in (key.removesuffix(first) for key in state if f".{key}".endswith(f".{first}")):
            below = {k.removeprefix(prefix): t for k, t in state.items() if k.startswith(prefix)}
            networks.setdefault(prefix, {to_key.get(key, key): t for key, t in below.items()})
    return networks


def _select_by_prefix(networks: dict[str, Tensors], prefix: str, path: Path) -> dict[str, Tensors]:
    """Keep the networks with exactly this prefix, or else those whose prefix contains it."""
    wanted = f".{prefix.strip('.')}.".replace("..", ".")
    exact = [k for k in networks if wanted in (f".{k}", f".{k}".replace(".state_dict.", ".", 1))]
    if not (chosen := exact or [k for k in networks if wanted in f".{k}"]):
        listed = ", ".join(filter(None, networks)) or "none"
        raise InputError(
            f"`weights_prefix`: {path} has no network under {prefix}. Its prefixes: {listed}"
        )
    return {name: networks[name] for name in chosen}


def _describe_mismatch(
    given: Mapping[str, Tensor], expected: Mapping[str, Tensor], removed_heads: tuple[str, ...]
) -> str:
    """Say how a file's tensors differ from the module's. The text is empty if they fit."""
    head_prefixes = tuple(f"{head}." for head in removed_heads)
    problems = {
        "Missing": [
            key for key in expected if key not in given and not key.endswith(_UNUSED_IN_EVALUATION)
        ],
        "Not in the encoder": [
            key
            for key in given
            if key not in expected
            and not key.startswith(head_prefixes)
            and not _NOT_OF_A_BACKBONE.search(key.partition(".")[0] + ".")
        ],
        "Of another shape": [
            f"{key} {list(given[key].shape)} for {list(tensor.shape)}"
            for key, tensor in expected.items()
            if key in given and given[key].shape != tensor.shape
        ],
    }
    return " ".join(f"{kind}: {format_list(keys)}." for kind, keys in problems.items() if keys)


def _flatten(node: Any, key: str = "", depth: int = 0) -> Iterator[tuple[str, Tensor]]:
    """Yield the tensors in nested dictionaries under dotted names, except for an optimiser's."""
    if isinstance(node, Tensor):
        yield key, node
    elif isinstance(node, dict) and depth < _MAX_NESTING:
        for name, value in node.items():
            if not str(name).startswith("optimizer"):
                yield from _flatten(value, f"{key}.{name}".removeprefix("."), depth + 1)


class _Placeholder:
    """Is unpickled in place of any class or function that a checkpoint names, and does nothing."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None: ...

    def __setstate__(self, state: Any) -> None: ...


def _read_file(path: Path) -> dict[str, Any]:
    """Read a safetensors file or a file of `torch.save`."""
    if not path.is_file():
        raise InputError(f"`weights`: {path} is not a file.")
    classes: list[str] = []
    try:
        with path.open("rb") as file:  # by its content, as files in the Hub's cache have no suffix
            if file.read(9)[8:] == b"{":
                return load_file(path)
        with suppress(ValueError):  # the format before PyTorch 1.6 cannot be listed
            classes = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([(_Placeholder, name) for name in classes]):
            state = torch.load(path, map_location="cpu", weights_only=True)
    except _READ_ERRORS as error:
        problem = "is damaged, or holds more than tensors"
        if classes:
            problem = f"holds more than tensors ({format_list(classes)})"
        raise InputError(
            f"{path} {problem}. Save the module's state_dict() alone, with safetensors or "
            "torch.save."
        ) from error
    if not isinstance(state, dict) or next(_flatten(state), None) is None:
        detail = f": it holds more than tensors ({format_list(classes)})" if classes else ""
        raise InputError(f"{path} is not a dictionary of tensors{detail}. Save a state_dict().")
    return state
