"""Tensor files: safetensors, which hold no code, with a versioned header and a checksum."""

import hashlib
import json
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from pacssl.storage import Record, atomic, checked, labelled, unreadable

Tensors = dict[str, Tensor]


def checksum(tensors: Tensors) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _seal(header: Record, tensors: Tensors) -> str:
    """Covers what the checksum leaves out: a wrong step or centre would void a certificate."""
    layout = [(name, str(tensors[name].dtype), *tensors[name].shape) for name in sorted(tensors)]
    return hashlib.sha256(json.dumps([header, layout]).encode()).hexdigest()


def write_tensors(path: Path, kind: str, tensors: Tensors, header: Record) -> str:
    """Returns the checksum."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header = labelled(kind, {**header, "checksum": checksum(plain)})
    header["seal"] = _seal(header, plain)
    with atomic(path) as scratch:
        # Not `save_file`, whose files only their owner can read.
        scratch.write_bytes(save(plain, {"pacssl": json.dumps(header)}))
    return header["checksum"]


def read_tensors(path: Path, kind: str, expected: str | None = None) -> tuple[Tensors, Record]:
    """`expected` is the checksum that a record gives for this file."""
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get("pacssl", "null"))
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (OSError, ValueError, RecursionError, SafetensorError) as error:
        raise unreadable(path, error) from error
    if checked(header, kind, path).get("checksum") != checksum(tensors):
        raise unreadable(path, "its checksum does not match")
    if header.pop("seal", None) != _seal(header, tensors):
        raise unreadable(path, "its header has changed")
    if expected not in (None, header["checksum"]):
        raise unreadable(path, "it is not the file that its run recorded")
    return tensors, header
