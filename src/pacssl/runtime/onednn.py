"""Rewrite a traced float32 network to run on oneDNN's convolutions, with prepacked weights.

oneDNN is part of PyTorch, and these are the operators that `torch.compile` uses for a frozen model.
They keep feature maps channels-last, and save the rearranging of the weights at every call.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn.utils import fuse_conv_bn_weights

aten, onednn = torch.ops.aten, torch.ops.mkldnn

_POINTWISE = [0, 0], [1, 1], [1, 1], 1  # the padding, stride, dilation and groups of a 1 × 1 kernel
_ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "silu": "swish", "sigmoid": "sigmoid"}
"""oneDNN's name for each activation that it applies to a layer's output."""
_UNIFORM = {
    *("_convolution_pointwise", "_linear", "getitem", "cat", "clone", "flip", "max_pool2d"),
    *("add", "sub", "mul", "div", "clamp", "relu", "hardtanh", "matmul", "mean", "softmax"),
    *("batch_norm", "layer_norm", "avg_pool2d", "adaptive_avg_pool2d"),
    "scaled_dot_product_attention",
}


def is_supported() -> bool:
    """Whether PyTorch has oneDNN, and the processor is an x86 one with at least AVX2."""
    capability = torch.backends.cpu.get_cpu_capability()
    return torch.backends.mkldnn.is_available() and capability.startswith("AVX")


def rewrite(graph: fx.Graph) -> None:
    """Replace the convolutions and linear layers of a graph from `trace`, in place."""
    for node in list(graph.nodes):
        # A layer has its input as its only node, unless its weights depend on the input too.
        if node.all_input_nodes == [*node.args[:1]]:
            if node.target is aten.conv2d.default and len(node.meta["shape"]) == 4:
                _rewrite_convolution(node)
            elif node.target is aten.linear.default:
                _rewrite_linear(node)


def rounds_uniformly(graph: fx.Graph) -> bool:
    """Whether a rewritten graph has only operators that round whole rows or maps by one rule.

    PyTorch's own `sigmoid` or `exp` computes the last few values of a tensor by another routine.
    That changes so few bits that a test on one image may miss it.
    """
    calls = (node for node in graph.nodes if node.op == "call_function")
    return all(_name(call) in _UNIFORM or getattr(call.target, "is_view", False) for call in calls)


def _rewrite_convolution(node: fx.Node) -> None:
    """Fuse a convolution with the BatchNorm, residual sum and activation that may follow it."""
    layer, fused = _arguments(node), [node]
    maps, weight, bias = layer["input"], layer["weight"], layer["bias"]

    user = _only_user(node, "batch_norm")
    if user and not (norm := _arguments(user))["training"] and user.all_input_nodes == [node]:
        names = "running_mean", "running_var", "eps", "weight", "bias"
        weight, bias = fuse_conv_bn_weights(weight, bias, *(norm[name] for name in names))
        fused.append(user)
    user = _only_user(fused[-1], "add")
    residual = user and _other_summand(user, fused[-1])
    if user and residual:
        fused.append(user)
    activation = _fuse_activation(fused, ["relu"] if residual else _ACTIVATIONS)

    pairs = ([*layer[name], *layer[name]][:2] for name in ("padding", "stride", "dilation"))
    geometry = *pairs, layer["groups"]
    packed = onednn._reorder_convolution_weight(weight, *geometry, maps.meta["shape"])
    if residual:
        if activation[0] == "none":  # this form of the operator refuses that name
            activation = None, [], ""
        arguments = maps, residual, packed, bias, *geometry, "add", None, *activation
        _replace(fused, onednn._convolution_pointwise.binary, arguments)
    else:
        arguments = maps, packed, bias, *geometry, *activation
        _replace(fused, onednn._convolution_pointwise.default, arguments)


def _rewrite_linear(node: fx.Node) -> None:
    """Make a linear layer a 1 × 1 convolution, which is faster than oneDNN's own linear layer."""
    layer = _arguments(node)
    weight, rows = layer["weight"], math.prod(node.meta["shape"][:-1])
    shape = 1, weight.shape[1], 1, rows
    packed = onednn._reorder_convolution_weight(weight[:, :, None, None], *_POINTWISE, shape)
    activation = _fuse_activation(fused := [node], _ACTIVATIONS)
    _replace(fused, _linear, (layer["input"], packed, layer["bias"], *activation))


def _linear(vectors: Tensor, packed: Tensor, bias: Tensor | None, *activation: Any) -> Tensor:
    maps = vectors.reshape(1, 1, -1, vectors.shape[-1]).permute(0, 3, 1, 2)
    maps = onednn._convolution_pointwise.default(maps, packed, bias, *_POINTWISE, *activation)
    return maps.permute(0, 2, 3, 1).reshape(*vectors.shape[:-1], -1)


def _fuse_activation(fused: list[fx.Node], names: Iterable[str]) -> tuple[Any, ...]:
    """Append the activation that follows a chain, if any, and return oneDNN's arguments for it."""
    if not (user := _only_user(fused[-1], *names)):
        return "none", [], ""
    fused.append(user)
    return _ACTIVATIONS[_name(user)], [], _arguments(user).get("approximate", "")


def _name(node: fx.Node) -> str:
    """Return the name of a node's operator, which is the same for its in-place form."""
    return getattr(node.target, "__name__", "").partition(".")[0].removesuffix("_")


def _arguments(node: Any) -> dict[str, Any]:
    """Return all arguments of an operator's node by name, defaults included."""
    defaults = {each.name: each.default_value for each in node.target._schema.arguments}
    return defaults | dict(zip(defaults, node.args, strict=False)) | node.kwargs


def _only_user(node: fx.Node, *names: str) -> fx.Node | None:
    """Return the node that reads this one, if there is only one and it has one of these names."""
    users = list(node.users)
    return users[0] if len(users) == 1 and _name(users[0]) in names else None


def _other_summand(addition: fx.Node, summand: fx.Node) -> fx.Node | None:
    """Return what a plain sum adds to `summand`, if it has the same shape and is left unchanged."""
    others = [node for node in addition.all_input_nodes if node is not summand]
    changes_other = addition.target is aten.add_.Tensor and addition.args[0] is not summand
    if not others or changes_other or addition.kwargs:
        return None
    return others[0] if others[0].meta["shape"] == summand.meta["shape"] else None


def _replace(nodes: list[fx.Node], function: Any, arguments: tuple[Any, ...]) -> None:
    """Replace a chain of nodes by one call, which takes the place of the last."""
    last = nodes[-1]
    last.target, last.args, last.kwargs = function, arguments, {}
    for node in reversed(nodes[:-1]):
        last.graph.erase_node(node)
