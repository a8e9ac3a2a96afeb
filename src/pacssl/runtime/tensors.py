"""Tensor files, read as PyTorch's."""

import torch
from safetensors.torch import save
from torch import Tensor

from pacssl.utils.arrays import TensorFiles

Tensors = dict[str, Tensor]

_FILES = TensorFiles(
    "pt",
    save,
    plain=lambda t: t.detach().to("cpu", copy=True, memory_format=torch.contiguous_format),
    content=lambda t: t.detach().cpu().reshape(-1).view(torch.uint8).numpy().data,
)
checksum, write_tensors, read_tensors = _FILES.checksum, _FILES.write, _FILES.read
