"""From an encoder's settings to its backbone: built in, published, or a user's `module:Class`."""

from dataclasses import replace
from pathlib import Path

from torch import nn

from pacssl.models.backbones import BACKBONES, Shape
from pacssl.models.encoder_settings import EncoderSettings, Preprocessing
from pacssl.models.hugging_face import from_hugging_face, rebuilt
from pacssl.models.libraries import from_timm, from_torchvision
from pacssl.models.pretrained import Backbone
from pacssl.models.state_files import load_state
from pacssl.utils.errors import InputError
from pacssl.utils.plugins import import_object, seed_globally
from pacssl.utils.storage import Record
from pacssl.utils.text import mask_secrets

_LIBRARIES = {"timm": from_timm, "torchvision": from_torchvision}


def resolve(
    settings: EncoderSettings, shape: Shape | None = None, stored: Record | None = None
) -> Backbone:
    """A built-in backbone needs the images' `shape`.

    With the header of `stored` weights, it is the architecture alone, and nothing is fetched.
    """
    # A user's module may load its own weights. If it does not, they change with each build.
    doubted = settings.frozen and not (settings.published or settings.random_weights or stored)
    backbone = built(settings, shape, stored)
    if doubted and backbone.checksum() != built(settings, shape, stored).checksum():
        raise InputError(
            f"{settings.name} has random weights: they differ each time that it is built. Give "
            "trained ones with `weights`, or ask for this with `random_weights: true`."
        )
    own = dict(backbone.preprocessing) | settings.preprocessing
    steps = (stored or {}).get("preprocessing") or own
    return replace(backbone, preprocessing=Preprocessing(**steps))


def built(settings: EncoderSettings, shape: Shape | None, stored: Record | None = None) -> Backbone:
    """As `resolve` gives it, but unchecked, and with the model's own preprocessing."""
    name, arguments = settings.name, settings.arguments
    library, _, model = name.partition("/")
    download = not (stored or settings.weights or settings.random_weights)
    if stored and settings.published:  # a stored file must not make a library open another
        arguments = {
            k: v for k, v in arguments.items() if not k.startswith(("checkpoint", "pretrained"))
        }
    try:
        if settings.built_in:
            backbone = Backbone(initialised(BACKBONES[name](shape, **arguments)))
        elif settings.own_module:
            backbone = Backbone(import_object(name)(**arguments))
        elif library in _LIBRARIES:
            backbone = _LIBRARIES[library](model, arguments, download)
        else:
            backbone = rebuilt(stored) if stored else from_hugging_face(settings, download)
    except Exception as error:  # each hub, HTTP client and user's module has its own
        cause = f"Cannot build the encoder {name}: {mask_secrets(str(error)).rstrip('.')}."
        if settings.published and download and not isinstance(error, InputError):
            cause += " If its weights cannot be downloaded, give a file of them with `weights`."
        # An HTTP client's traceback may quote the token.
        raise InputError(cause) from (None if settings.published else error)
    if not isinstance(module := backbone.module, nn.Module):
        raise InputError(f"{name} gives a {type(module).__name__}, not a torch.nn.Module.")
    if settings.weights and not stored:
        load_state(backbone, Path(settings.weights), settings.weights_prefix)
    return backbone


def seeded_backbone(settings: EncoderSettings, seed: int) -> Backbone:
    """Before any image is read, to learn how they should be stored."""
    with seed_globally(seed):
        return resolve(settings)


def initialised(module: nn.Module) -> nn.Module:
    """As in the papers: a normal of deviation 1/√fan-in, cut at two deviations; zero biases."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            deviation = layer.weight[0].numel() ** -0.5
            nn.init.trunc_normal_(layer.weight, 0, deviation, -2 * deviation, 2 * deviation)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return module
