"""A module as an ONNX graph: convert it, run it, and store it with what its user must know."""

import json
import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError
from onnxscript import ir
from torch import nn

from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record, atomic, with_format

# Otherwise onnxruntime stores a device id and reports to its maker. It reads this as it starts,
# and the exporter imports it too.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

Runner = Callable[[np.ndarray], list[np.ndarray]]
"""From stored pixels to the outputs, in the file's order."""

OPSET = 20  # the exporter's default follows the version of PyTorch
_LARGEST_BYTES = 2 * 10**9  # protobuf's limit, less room for the graph
_TOLERANCE = 1e-3  # of an output's largest value; float32 itself differs by about 1e-6


def convert_module(module: nn.Module, shape: Sequence[int], outputs: list[str]) -> onnx.ModelProto:
    """`module` computes in float32."""
    if sum(tensor.nbytes for tensor in module.state_dict().values()) > _LARGEST_BYTES:
        raise InputError("One ONNX file holds at most 2 GB. Use `pacssl.load(...).module()`.")
    noise = np.random.default_rng(0).integers(256, size=(3, *shape), dtype=np.uint8)
    try:
        with _quiet():
            example, free = (torch.from_numpy(noise[:2]),), [{0: torch.export.Dim.DYNAMIC}]
            program = torch.export.export(module, example, dynamic_shapes=free)
            converted = torch.onnx.export(
                program,
                input_names=["images"],
                output_names=outputs,
                dynamic_shapes=[{0: "n"}],
                opset_version=OPSET,
                verbose=False,
            )
        assert converted
        _rename_inner_values(converted.model.graph)
        graph = converted.model_proto
        found = onnx_runner(graph)(noise)
    except Exception as error:  # the tracer, the converter and the runtime each have their own
        raise InputError(
            f"The encoder cannot be exported: {str(error).strip().partition(chr(10))[0]}\n"
            "A module of your own must not branch on its images, and must count them by "
            "`images.shape[0]`, not `len(images)`. `pacssl predict` needs neither."
        ) from error
    for name, one, other in zip(outputs, found, torch_runner(module)(noise), strict=True):
        if not np.allclose(one, other, rtol=0, atol=_TOLERANCE * max(1, np.abs(other).max())):
            raise InputError(
                f"The encoder cannot be exported: in ONNX it gives other {name} than in PyTorch. "
                "Use `pacssl predict`, or `pacssl.load(...).module()`."
            )
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this machine
    return graph


def _rename_inner_values(graph: ir.Graph) -> None:
    """An operator may have given its result the name of an output, as CLIP's `embedding` does."""
    outer = [*graph.inputs, *graph.outputs]
    names = {value.name for value in outer}
    nodes = ir.traversal.RecursiveGraphIterator(graph)
    for value in [*graph.initializers.values(), *(v for node in nodes for v in node.outputs)]:
        if value.name in names and value not in outer:
            value.name = f"inner.{value.name}"


def onnx_runner(graph: onnx.ModelProto) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(
        graph.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return lambda images: session.run(None, {"images": images})


def torch_runner(module: nn.Module) -> Runner:
    def run(images: np.ndarray) -> list[np.ndarray]:
        outputs = module(torch.tensor(images))
        return [part.numpy() for part in (outputs if isinstance(outputs, tuple) else [outputs])]

    return run


def write_onnx(path: Path, graph: onnx.ModelProto, metadata: Record) -> None:
    """Each value of the metadata is stored as JSON."""
    texts = {key: json.dumps(value) for key, value in with_format("export", metadata).items()}
    onnx.helper.set_model_props(graph, texts)
    with atomic(path) as scratch:
        scratch.write_bytes(graph.SerializeToString())


def is_export(path: Path) -> bool:
    if path.is_file() and path.stat().st_size < 2**31:
        with suppress(DecodeError):
            entries = onnx.ModelProto.FromString(path.read_bytes()).metadata_props
            return any((e.key, e.value) == ("format", '"pacssl.export"') for e in entries)
    return False


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own insides. What matters is checked by running its result."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
