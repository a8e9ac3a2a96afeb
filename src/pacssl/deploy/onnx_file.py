"""The ONNX format: convert a module to a graph, run the graph, and store it with metadata."""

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

# Otherwise onnxruntime stores a device id and reports to its maker. It reads this variable
# when it is imported, which PyTorch's exporter does too.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

Runner = Callable[[np.ndarray], list[np.ndarray]]
"""Maps a batch of stored pixels to the network's outputs, in the order that the file has."""

OPSET = 20  # fixed, since the exporter's default changes with the version of PyTorch
_LARGEST_BYTES = 2 * 10**9  # protobuf's limit, less room for the graph
_TOLERANCE = 1e-3  # of an output's largest value; float32 itself differs by about 1e-6


def convert_module(module: nn.Module, shape: Sequence[int], outputs: list[str]) -> onnx.ModelProto:
    """Convert a float32 module that takes any number of uint8 images of this `shape`.

    `outputs` names what it returns. Raise an `InputError` if it cannot be converted, or if the
    graph computes something else on random images.
    """
    if sum(tensor.nbytes for tensor in module.state_dict().values()) > _LARGEST_BYTES:
        raise InputError("One ONNX file holds at most 2 GB. Use `pacssl.load(...).module()`.")
    noise = np.random.default_rng(0).integers(256, size=(3, *shape), dtype=np.uint8)
    try:
        with _quiet():
            example, any_count = (torch.from_numpy(noise[:2]),), [{0: torch.export.Dim.DYNAMIC}]
            program = torch.export.export(module, example, dynamic_shapes=any_count)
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
        in_onnx = onnx_runner(graph)(noise)
    except Exception as error:  # the tracer, the converter and the runtime raise many types
        first_line = str(error).strip().partition("\n")[0]
        raise InputError(
            f"The encoder cannot be exported: {first_line}\n"
            "A module of your own must not branch on its images, and must count them by "
            "`images.shape[0]`, not `len(images)`. `pacssl predict` needs neither."
        ) from error
    in_torch = torch_runner(module)(noise)
    for name, actual, expected in zip(outputs, in_onnx, in_torch, strict=True):
        tolerance = _TOLERANCE * max(1, np.abs(expected).max())
        if not np.allclose(actual, expected, rtol=0, atol=tolerance):
            raise InputError(
                f"The encoder cannot be exported: in ONNX it gives other {name} than in PyTorch. "
                "Use `pacssl predict`, or `pacssl.load(...).module()`."
            )
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this machine
    return graph


def _rename_inner_values(graph: ir.Graph) -> None:
    """Rename values that have the name of an input or an output, as CLIP's `embedding` does."""
    outer = [*graph.inputs, *graph.outputs]
    names = {value.name for value in outer}
    nodes = ir.traversal.RecursiveGraphIterator(graph)
    for value in [*graph.initializers.values(), *(v for node in nodes for v in node.outputs)]:
        if value.name in names and value not in outer:
            value.name = f"inner.{value.name}"


def onnx_runner(graph: onnx.ModelProto) -> Runner:
    """Return a function that runs the graph in onnxruntime, on the CPU."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(
        graph.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return lambda images: session.run(None, {"images": images})


def torch_runner(module: nn.Module) -> Runner:
    """Return a function that runs the module in PyTorch, for comparison with its graph."""

    def run(images: np.ndarray) -> list[np.ndarray]:
        outputs = module(torch.tensor(images))
        return [part.numpy() for part in (outputs if isinstance(outputs, tuple) else [outputs])]

    return run


def write_onnx(path: Path, graph: onnx.ModelProto, metadata: Record) -> None:
    """Write the graph to `path`, with each value of the metadata as JSON."""
    texts = {key: json.dumps(value) for key, value in with_format("export", metadata).items()}
    onnx.helper.set_model_props(graph, texts)
    with atomic(path) as scratch:
        scratch.write_bytes(graph.SerializeToString())


def is_export(path: Path) -> bool:
    """Return whether `path` is an ONNX file that pacssl wrote."""
    if path.is_file() and path.stat().st_size < 2**31:
        with suppress(DecodeError):
            entries = onnx.ModelProto.FromString(path.read_bytes()).metadata_props
            return any((e.key, e.value) == ("format", '"pacssl.export"') for e in entries)
    return False


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporter's warnings about its internals. Its result is checked by running it."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
