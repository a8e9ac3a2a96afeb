"""Record what a function of one tensor computes, as a graph of PyTorch's operators.

Only operators that depend on the input are recorded. Whatever follows from the weights alone, such
as interpolated position embeddings, becomes a constant. `torch.export` and `make_fx` leave that in
the graph and take many times as long, which every start of a command would pay.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

aten = torch.ops.aten


class UntraceableError(RuntimeError):
    """The function does something that a fixed graph cannot repeat on another input."""


@torch.inference_mode()  # operators such as `linear` then arrive whole
def trace(function: Callable[[Tensor], Tensor], example: Tensor) -> fx.Graph:
    """Return the function's graph for inputs of the example's shape and for its present weights.

    Constants are the tensors among a node's arguments, and `meta["shape"]` is its result's shape.
    Values that leave PyTorch, as by `tolist`, go unnoticed, so test the graph on another input.
    """
    example = example.clone()
    with _Recorder(example) as recorder:
        result = function(example)
    if result not in recorder.nodes:
        raise UntraceableError("The result does not come from the input by PyTorch's operators.")
    recorder.graph.output(recorder.nodes[result])
    return recorder.graph


def as_module(graph: fx.Graph) -> fx.GraphModule:
    """Turn a graph from `trace` into a module that computes it. The graph is changed."""
    constants: dict[str, Tensor] = {}

    def as_attribute(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        constants[name := f"constant_{len(constants)}"] = value
        return graph.get_attr(name)

    for node in list(graph.nodes):
        with graph.inserting_before(node):
            node.args, node.kwargs = map_aggregate((node.args, node.kwargs), as_attribute)
    return fx.GraphModule(constants, graph)


class _Recorder(TorchDispatchMode):
    def __init__(self, example: Tensor) -> None:
        super().__init__()
        self.graph = fx.Graph()
        self.nodes = WeakIdKeyDictionary()  # the node of each tensor that depends on the input
        self._track(example, self.graph.placeholder("inputs"))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        node_args, node_kwargs = map_aggregate((args, kwargs or {}), self._node_or_constant)
        inputs: list[fx.Node] = []
        fx.map_arg((node_args, node_kwargs), inputs.append)
        if not inputs:
            return result
        if torch.Tag.dynamic_output_shape in func.tags:
            raise UntraceableError(f"The shape that {func} gives may depend on the input's values.")
        if func._schema.is_mutable:
            if args[0] not in self.nodes or "out" in node_kwargs:
                raise UntraceableError(f"{func} would write to a constant.")
        elif result is args[0] and result in self.nodes:  # such as dropout in evaluation mode
            return result
        # A faster operator may give its result another memory layout, which `view` would refuse.
        func = aten.reshape.default if func is aten.view.default else func
        self._track(result, self.graph.call_function(func, node_args, dict(node_kwargs)))
        return result

    def _node_or_constant(self, value: Any) -> Any:
        return self.nodes.get(value, value) if isinstance(value, Tensor) else value

    def _track(self, result: Any, node: fx.Node) -> None:
        if isinstance(result, Tensor):
            self.nodes[result], node.meta["shape"] = node, result.shape
        elif isinstance(result, list | tuple):
            for index, part in enumerate(result):
                self._track(part, self.graph.call_function(operator.getitem, (node, index)))
        elif result is not None:
            raise UntraceableError(f"The function may branch on what {node.target} gives.")
