"""`Encoder`, a backbone with its projection head, and how one is built from its settings.

Building also checks a backbone that is not built in. A certificate needs each image's features to
be a fixed function of that image and the weights alone.
"""

from contextlib import nullcontext
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from pacssl.models import architectures
from pacssl.models.architectures import Shape, initialise, projection_head
from pacssl.models.backbone import Backbone, Preprocessed, load_state_file
from pacssl.models.encoder_settings import Classifier, EncoderSettings, Preprocessing
from pacssl.models.gaussian import GaussianModule
from pacssl.models.libraries import ZeroInitialisation, build_published
from pacssl.runtime.arithmetic import pick_precision, strict_forward
from pacssl.runtime.tensors import learnable_parameters, restoring, unit_length
from pacssl.utils.errors import InputError
from pacssl.utils.plugins import import_object, seed_globally
from pacssl.utils.schema import validate_as
from pacssl.utils.storage import Record
from pacssl.utils.text import mask_secrets


class Encoder(nn.Module):
    """A backbone that maps normalised images to features, and a head that embeds the features.

    It is always in evaluation mode, so its weights are its only source of randomness. Whatever its
    `precision`, it takes and returns float32. `build_encoder` makes one.
    """

    placement: Tensor
    """An empty buffer. It has the encoder's device and type, even if there are no weights."""
    classifier: Classifier | None = None
    """If set, `head` is a linear classifier, and the features serve as the embedding."""

    def __init__(
        self, backbone: nn.Module, width: int, settings: EncoderSettings, origin: Backbone
    ) -> None:
        """`backbone` is `origin.module` with any preprocessing, and gives `width` features."""
        super().__init__()
        self.settings, self.origin = settings, origin
        self.backbone, self._width = backbone, width
        self.head: nn.Module = nn.Identity()
        self.dim = width if settings.frozen else settings.dim
        self.preprocessing = origin.preprocessing if settings.has_preprocessing else None
        if not settings.frozen and settings.head == "mlp":
            self.head = initialise(projection_head(settings.name, width, self.dim))
        elif self.dim > width:
            raise InputError(f"encoder.dim: a truncating head can keep at most {width} features.")
        self.register_buffer("placement", torch.empty(0), persistent=False)
        self.eval()

    def make_classifier(self, classifier: Classifier) -> None:
        """Replace the head by a linear classifier of zeros, and let a frozen backbone train."""
        self.classifier, self.dim = classifier, self._width
        self.head = nn.Linear(self._width, classifier.classes).to(self.placement)
        for weight in self.head.parameters():
            nn.init.zeros_(weight)
        if self.settings.frozen:
            for weight in self.backbone.parameters():
                weight.requires_grad_(weight.is_floating_point())

    def forward(self, images: Tensor) -> Tensor:
        """Return the raw embeddings (n, dim) of normalised images, or a classifier's logits."""
        features = self.features(images)
        return self.head(features).float() if self.classifier else self._embed(features)

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features (n, width) and unit embeddings (n, dim) of normalised images."""
        features = self.features(images)
        return features.float(), self.unit_embeddings(features)

    def features(self, images: Tensor) -> Tensor:
        """Return the backbone's features of normalised images, in the encoder's own precision."""
        if self.classifier and self.classifier.mirror_average:
            mirrored = images.flip(3)  # first, since a module may write to its input
            return (self._run_backbone(images) + self._run_backbone(mirrored)) / 2
        return self._run_backbone(images)

    def _run_backbone(self, images: Tensor) -> Tensor:
        # Users' modules often call .view(), which needs the default layout.
        layout = torch.channels_last if self.settings.built_in else torch.contiguous_format
        images = images.to(self.placement.dtype).contiguous(memory_format=layout)
        return strict_forward(self.backbone, images, trusted=not self.settings.custom).flatten(1)

    def unit_embeddings(self, features: Tensor) -> Tensor:
        """Return the unit embeddings (n, dim) that the head makes of the backbone's features."""
        return unit_length(self._embed(features))

    def _embed(self, features: Tensor) -> Tensor:
        return (features if self.classifier else self.head(features)[:, : self.dim]).float()

    @property
    def device(self) -> torch.device:
        """The device on which it computes."""
        return self.placement.device

    @property
    def precision(self) -> str:
        """The type in which it computes: `float32` or `bfloat16`."""
        return str(self.placement.dtype).removeprefix("torch.")

    def place(self, device: torch.device, precision: str | None = None) -> Self:
        """Move the encoder to a device, to compute with fixed weights, and return it.

        Without a `precision`, it takes that of its settings.
        """
        self.to(device, self._dtype_on(device, precision))
        if self.settings.built_in:
            self.to(memory_format=torch.channels_last)
        return self

    def into_gaussian(
        self, sigma: float, device: torch.device, precision: str | None = None
    ) -> "GaussianModule[Self]":
        """Like `place`, but return a `GaussianModule` around the weights that takes it over."""
        return GaussianModule(
            self.to(device),
            sigma,
            dtype=self._dtype_on(device, precision),
            channels_last=self.settings.built_in,
            copy=False,
        )

    def _dtype_on(self, device: torch.device, precision: str | None) -> torch.dtype:
        default = "auto" if self.settings.precision_follows_hardware else "float32"
        request = precision or self.settings.precision
        return getattr(torch, pick_precision(default if request == "auto" else request, device))

    def describe(self, shape: Shape) -> str | None:
        """Describe a frozen or fine-tuned encoder for its certificates. Others give None."""
        if not (self.settings.frozen or self.classifier):
            return None
        height, width = ((self.preprocessing and self.preprocessing.size) or n for n in shape[:2])
        how = f"in evaluation mode and {self.precision}, on images of {height} × {width} pixels."
        if not self.classifier:
            return f"The fixed encoder {self.settings.title}, {how}"
        if self.classifier.mirror_average:
            how += " It averages the logits of an image and of its mirror image."
        return f"The encoder {self.settings.title}, fine-tuned with a linear classifier, {how}"

    def provenance(self) -> Record:
        """Return which model this is, its preprocessing, and the versions of its libraries."""
        libraries = filter(None, ("torch", self.origin.library))
        return {
            "name": self.settings.title,
            "arguments": self.settings.arguments,
            "commit": self.origin.commit,
            "versions": {library: version(library) for library in libraries},
        } | (self.preprocessing.model_dump(mode="json") if self.preprocessing else {})


Model = Encoder | GaussianModule
"""An encoder with fixed weights, or with a distribution over its weights."""


def encoder_of(model: Model) -> Encoder:
    """Return the encoder that computes for a model: itself, or the network that holds its draws."""
    return model.network if isinstance(model, GaussianModule) else model


def build_encoder(
    settings: EncoderSettings,
    shape: Shape,
    seed: int,
    backbone: Backbone | None = None,
    stored: Record | None = None,
) -> Encoder:
    """Build and check an encoder for images of this shape, on the CPU and in float32.

    Args:
        settings: Which encoder to build.
        shape: The height, width and channels of the stored images.
        seed: Decides the initial weights.
        backbone: Replaces the backbone that `settings` names, which is then not imported.
        stored: The header of a weights file. Only the architecture is then built, for those weights
            to be loaded into, and nothing is downloaded.
    """
    # Such a model passed the checks before it was stored, and loading notices if it has changed.
    checked = settings.published and "check_values" in (stored or {})
    with seed_globally(seed):
        with ZeroInitialisation() if checked else nullcontext():
            backbone = backbone or build_backbone(settings, shape, stored)
        module = backbone.module.float().eval()
        if settings.has_preprocessing:
            module = Preprocessed(module, backbone.preprocessing, tuple(shape)).eval()
        before = backbone.checksum() if settings.frozen and settings.custom else None
        if settings.frozen:
            module.requires_grad_(False)
        width = (
            _count_features(module, shape) if checked else _check_backbone(settings, module, shape)
        )
        if before and before != backbone.checksum():
            raise InputError(f"{settings.name} changes as it sees images. It must be frozen.")
        encoder = Encoder(module, width, settings, backbone)
        if stored and "classifier" in stored:
            encoder.make_classifier(validate_as(Classifier, stored["classifier"]))
        return encoder


def build_backbone(
    settings: EncoderSettings, shape: Shape | None = None, stored: Record | None = None
) -> Backbone:
    """Build the backbone that `settings` names, with the preprocessing that it is to use.

    The arguments are those of `build_encoder`. Only a built-in backbone needs `shape`.
    """
    backbone = instantiate_backbone(settings, shape, stored)
    # A frozen custom module may load its weights itself. If it does not, each build gives others.
    may_be_random = settings.frozen and settings.custom and not (settings.random_weights or stored)
    if may_be_random and backbone.checksum() != instantiate_backbone(settings, shape).checksum():
        raise InputError(
            f"{settings.name} has random weights: they differ each time that it is built. Give "
            "trained ones with `weights`, or ask for this with `random_weights: true`."
        )
    stored_steps = stored.get("preprocessing") if stored else None
    steps = stored_steps or dict(backbone.preprocessing) | settings.preprocessing
    return replace(backbone, preprocessing=Preprocessing(**steps))


def instantiate_backbone(
    settings: EncoderSettings, shape: Shape | None, stored: Record | None = None
) -> Backbone:
    """Build the backbone once, unchecked, and with the model's own preprocessing."""
    name, arguments = settings.name, settings.arguments
    try:
        if settings.built_in:
            backbone = Backbone(initialise(getattr(architectures, name)(shape, **arguments)))
        elif settings.custom:
            backbone = Backbone(import_object(name)(**arguments))
        else:
            backbone = build_published(settings, stored)
    except Exception as error:  # hubs, HTTP clients and users' modules all have their own errors
        message = f"Cannot build the encoder {name}: {mask_secrets(str(error)).rstrip('.')}."
        if settings.downloads_weights and not stored and not isinstance(error, InputError):
            message += " If its weights cannot be downloaded, give a file of them with `weights`."
        # An HTTP client's traceback may quote the access token.
        raise InputError(message) from (None if settings.published else error)
    if not isinstance(module := backbone.module, nn.Module):
        raise InputError(f"{name} gives a {type(module).__name__}, not a torch.nn.Module.")
    if settings.weights and not stored:
        load_state_file(backbone, Path(settings.weights), settings.weights_prefix)
    return backbone


@torch.no_grad()
def _count_features(backbone: nn.Module, shape: Shape) -> int:
    return backbone(torch.zeros(1, shape[2], shape[0], shape[1])).numel()


@torch.no_grad()
def _check_backbone(settings: EncoderSettings, backbone: nn.Module, shape: Shape) -> int:
    """Run a backbone on a few random images, and return its number of features."""
    count = 2 if settings.published else 4  # published models are large
    images = torch.randn(count, shape[2], shape[0], shape[1])
    try:
        features = backbone(images.clone()).flatten(1)
        if len(features) != len(images) or not features.numel():
            raise ValueError(f"the output has shape {tuple(features.shape)}")
    except Exception as error:
        raise InputError(
            f"The encoder {settings.name} must map images of shape {tuple(images.shape)} to one "
            f"tensor with a row of features for each, and failed with {error!r}. Change it, or the "
            "data set's `size` and `channels`."
        ) from error
    if not features.isfinite().all():
        raise InputError(f"{settings.name} gave features that are not finite.")
    if not settings.built_in:
        check_independent_rows(backbone, images, settings.published)
    return features.shape[1]


@torch.no_grad()
def check_independent_rows(module: nn.Module, images: Tensor, published: bool = False) -> None:
    """Raise an error if an image's output is random or depends on other images, now or earlier.

    This runs the module on one batch, so it catches common mistakes but proves nothing.
    `published` only selects the advice in the message.
    """
    buffers = [buffer.clone() for buffer in module.buffers()]
    coupled = _couples_images(module, images)
    if not coupled and (weights := learnable_parameters(module)):
        # A weight that starts at zero hides its branch, so look again with noise on all weights.
        generator = torch.Generator().manual_seed(0)
        with restoring(weights):
            for weight in weights.values():
                weight.add_(torch.randn(weight.shape, generator=generator).to(weight) / 20)
            coupled = _couples_images(module, images)
    advice = "A certificate needs each image's features to depend on that image alone. " + (
        "Take another model. For ViT-MAE, which masks, set mask_ratio to 0 in `arguments`."
        if published
        else "Use torch.nn.GroupNorm, LayerNorm, or a BatchNorm that keeps running statistics."
    )
    if coupled:
        raise InputError(f"The encoder couples the images of a batch, or is random. {advice}")
    if not all(map(torch.equal, buffers, module.buffers())):
        raise InputError(f"The encoder keeps statistics of the images that it sees. {advice}")


def _couples_images(module: nn.Module, images: Tensor) -> bool:
    """Whether some image's features change when all the other images of its batch do."""

    def outputs(batch: Tensor) -> Tensor:
        return module(batch).nan_to_num(0, 0, 0)  # one masked logit would hide every difference

    features = outputs(images.clone())  # a module may write to its input
    for row, image in enumerate(images):
        changed = 3 * images.flip(-1) + 1 if images.is_floating_point() else images.roll(1, 0)
        changed[row] = image
        if (outputs(changed)[row] - features[row]).abs().max() > 1e-5 * features.abs().max():
            return True
    return False
