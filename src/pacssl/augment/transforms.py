"""The built-in image transforms, and their random amounts, which differ for every image of a batch.

Images are floats in [0, 1], as (N, C, H, W) unless a function says otherwise. The distributions and
the results are those of torchvision's transforms, up to rounding.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pacssl.augment.augmentation import Augmentation, AugmentSettings, Random

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)
"""The columns of the amounts that `jitter` takes."""
_MIN_BLUR, _MAX_BLUR = 0.1, 2.0  # SimCLR's standard deviations, in pixels
_CROP_ATTEMPTS = 10
_MAX_ASPECT = 4 / 3


class ViewParameters(NamedTuple):
    """The random choices behind a batch of views, with a row for each image."""

    box: Tensor
    """(N, 4) top, left, height and width of the crop, in whole pixels."""
    flip: Tensor
    """(N,) whether to swap left and right."""
    jitter: Tensor
    """(N, 4) brightness, contrast and saturation factors, and hue turn; 1, 1, 1, 0 for none."""
    order: Tensor
    """(N, 4) the columns of `jitter`, in the order in which they act."""
    grayscale: Tensor
    """(N,) whether to remove the colour."""


def draw_parameters(
    settings: AugmentSettings,
    count: int,
    size: tuple[int, int],
    device: torch.device,
    generator: torch.Generator | None,
) -> ViewParameters:
    """Draw the choices for `count` images of this height and width."""
    widths = [2 * _CROP_ATTEMPTS + 2, 1, 5, 4, 1]  # how many uniform numbers each choice takes
    uniform = torch.rand(count, sum(widths), device=device, generator=generator)
    box, flip, colour, order, gray = uniform.split(widths, dim=1)
    return ViewParameters(
        box=_draw_box(settings, box, *size),
        flip=flip[:, 0] < settings.flip_probability,
        jitter=_draw_jitter(settings, colour),
        order=order.argsort(dim=1, stable=True),
        grayscale=gray[:, 0] < settings.grayscale_probability,
    )


def _draw_box(settings: AugmentSettings, uniform: Tensor, height: int, width: int) -> Tensor:
    """Return the first of ten random boxes that fits, or else the largest central one."""
    if not settings.crop:
        return torch.stack([torch.full_like(uniform[:, 0], x) for x in (0, 0, height, width)], 1)
    area, aspect, down, across = uniform.split([_CROP_ATTEMPTS, _CROP_ATTEMPTS, 1, 1], dim=1)
    area = _between(area, settings.min_crop_area * height * width, height * width)
    aspect = _between(aspect, -math.log(_MAX_ASPECT), math.log(_MAX_ASPECT)).exp()
    heights, widths = (area / aspect).sqrt().round(), (area * aspect).sqrt().round()
    fits = (heights > 0) & (heights <= height) & (widths > 0) & (widths <= width)
    any_fits, first = fits.max(dim=1, keepdim=True)

    def span(lengths: Tensor, place: Tensor, side: int, other_side: int) -> tuple[Tensor, Tensor]:
        central = min(side, round(other_side * _MAX_ASPECT))
        length = lengths.gather(1, first).where(any_fits, central)
        start = (place * (side - length + 1)).floor().where(any_fits, (side - central) // 2)
        return start, length

    top, box_height = span(heights, down, height, width)
    left, box_width = span(widths, across, width, height)
    return torch.cat([top, left, box_height, box_width], dim=1)


def _draw_jitter(settings: AugmentSettings, uniform: Tensor) -> Tensor:
    choice, *amounts, turn = uniform.unbind(dim=1)
    chosen = choice < settings.jitter_probability
    strengths = settings.brightness, settings.contrast, settings.saturation
    factors = [
        _between(amount, max(0, 1 - strength), 1 + strength).where(chosen, 1)
        for amount, strength in zip(amounts, strengths, strict=True)
    ]
    return torch.stack([*factors, _between(turn, -settings.hue, settings.hue).where(chosen, 0)], 1)


def _between(uniform: Tensor, low: float, high: float) -> Tensor:
    return uniform * (high - low) + low


def resized_crop(images: Tensor, box: Tensor, flip: Tensor) -> Tensor:
    """Stretch a box of each (H, W, C) image to the full size, and return (N, C, H, W).

    A box is never larger than its image, so bilinear weights need no antialiasing.
    """
    count, height, width, channels = images.shape
    top, left, box_height, box_width = box.split(1, dim=1)
    rows = _source_positions(top, box_height, height)
    columns = _source_positions(left, box_width, width)
    columns = columns.flip(1).where(flip[:, None], columns)
    # Resampling is fast along the outer axis only, so the axes take turns: HWC → WCH → CHW.
    for sources, side in (rows, height), (columns, width):
        lines = images.reshape(count, side, height * width * channels // side)
        images = _transpose(_resample(lines, sources))
    return images.view(count, channels, height, width)


def _source_positions(start: Tensor, length: Tensor, side: int) -> Tensor:
    """Return where the centre of each new pixel lies along one axis of the old image: (N, side)."""
    centres = torch.arange(0.5, side, device=start.device)
    return (centres * (length / side) - 0.5).clamp_min(0).minimum(length - 1) + start


def _resample(lines: Tensor, sources: Tensor) -> Tensor:
    """Interpolate lines (N, side, length) linearly at the positions `sources` (N, side).

    Each new line is a weighted sum of two old ones. That is an embedding bag, which runs several
    times faster than `grid_sample` on a CPU.
    """
    count, side, _ = lines.shape
    first_line = torch.arange(0, count * side, side, device=lines.device)[:, None]
    nearest = torch.stack([sources.long() + first_line, sources.ceil().long() + first_line], dim=2)
    share = sources.frac()
    weights = torch.stack([1 - share, share], dim=2)
    return functional.embedding_bag(
        nearest.view(-1, 2), lines.flatten(0, 1), mode="sum", per_sample_weights=weights.view(-1, 2)
    ).view_as(lines)


def _transpose(matrices: Tensor) -> Tensor:
    count, rows, columns = matrices.shape
    if matrices.device.type != "cpu":
        return matrices.mT.contiguous()
    # A channels-last channel shuffle is the CPU's one vectorised batch transpose.
    as_channels = matrices.view(count, 1, 1, rows * columns).permute(0, 3, 1, 2)
    return functional.channel_shuffle(as_channels, rows).reshape(count, columns, rows)


def jitter(images: Tensor, amounts: Tensor, order: Tensor) -> Tensor:
    """Change the colours by the `jitter` and `order` of `ViewParameters`, possibly in place."""
    if images.shape[1] == 1:
        return _jitter_gray(images, amounts, order)
    # Brightness, contrast and saturation are one formula, so three passes serve every order.
    # The hue turn falls before, between or after them.
    is_hue = order == HUE
    kinds = order.gather(1, is_hue.byte().argsort(dim=1, stable=True)[:, :3])
    factors = amounts.gather(1, kinds)
    gray_weight = (1 - factors) * (kinds == SATURATION)
    mean_weight = (1 - factors) * (kinds == CONTRAST)
    blends = torch.stack([factors, gray_weight, mean_weight])[..., None, None, None]
    turn = amounts[:, HUE]
    turns_now = is_hue & (turn != 0)[:, None]
    for place in range(4):
        images = _change_chosen(turns_now[:, place], _turn_hue, images, turn)
        if place < 3:
            images = _blend(images, *blends[:, :, place])
    return images


def grayscale(images: Tensor, chosen: Tensor) -> Tensor:
    """Remove the colour of the images for which `chosen` is true, possibly in place."""
    if images.shape[1] == 1:
        return images
    return _change_chosen(chosen, lambda some: _gray(some).expand_as(some), images)


def _jitter_gray(images: Tensor, amounts: Tensor, order: Tensor) -> Tensor:
    """One channel has no saturation or hue, so only the order of the other two matters."""
    places = order.argsort(dim=1)
    brightness_first = (places[:, BRIGHTNESS] < places[:, CONTRAST]).view(-1, 1, 1, 1)
    brightness = amounts[:, BRIGHTNESS].view(-1, 1, 1, 1)
    contrast = amounts[:, CONTRAST].view(-1, 1, 1, 1)
    images.mul_(brightness.where(brightness_first, 1)).clamp_(0, 1)
    shift = images.mean(dim=(2, 3), keepdim=True) * (1 - contrast)
    images.mul_(contrast).add_(shift).clamp_(0, 1)
    return images.mul_(brightness.where(~brightness_first, 1)).clamp_(0, 1)


def _blend(
    images: Tensor, image_weight: Tensor, gray_weight: Tensor, mean_weight: Tensor
) -> Tensor:
    """Overwrite each image by a weighted sum of itself, its gray version and its mean gray."""
    gray = _gray(images)
    shift = gray.mean(dim=(2, 3), keepdim=True) * mean_weight
    gray.mul_(gray_weight).add_(shift)
    return torch.addcmul(gray, images, image_weight, out=images).clamp_(0, 1)


def _gray(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return (red * 0.2989).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def _turn_hue(images: Tensor, turn: Tensor) -> Tensor:
    """Do the round trip through HSV, but without its six cases. Angles are sixths of the circle."""
    red, green, blue = images.split(1, dim=1)
    low = red.minimum(green).minimum(blue)
    chroma = red.maximum(green).maximum(blue).sub_(low)
    # With the channels stretched to span [0, 1], a colour lies 1 − r + g + b away from red.
    hue = (green - red).add_(blue - low).add_(chroma).div_(chroma.clamp_min(1e-12))
    hue.copysign_(green - blue)
    # A channel is full within 1 of its primary (at 0, 2 or 4) and empty beyond 2.
    primaries = torch.arange(0, 6, 2, device=images.device)
    offset = (6 * turn[:, None] - primaries + 3) % 6 - 3
    from_opposite = (hue + offset[..., None, None]).abs_().sub_(3).abs_()
    return torch.addcmul(low.sub_(chroma), from_opposite.clamp_(1, 2), chroma, out=from_opposite)


def _change_chosen(
    chosen: Tensor, change: Callable[..., Tensor], images: Tensor, *amounts: Tensor
) -> Tensor:
    """Apply `change` to the chosen images and their `amounts`, and leave the others as they are."""
    if images.device.type != "cpu":  # picking rows would make the host wait for the device
        return _change_all_then_pick(chosen, change, images, *amounts)
    rows = chosen.nonzero()[:, 0]
    changed = change(*(tensor.index_select(0, rows) for tensor in (images, *amounts)))
    return images.index_copy_(0, rows, changed)


def _change_all_then_pick(
    chosen: Tensor, change: Callable[..., Tensor], images: Tensor, *amounts: Tensor
) -> Tensor:
    return change(images, *amounts).where(chosen.view(-1, 1, 1, 1), images)


# These two are off by default. They are written as a user's own step would be.


class Rotation(Augmentation):
    """Rotates by a uniform angle within ±`degrees`, bilinearly, and leaves the corners black."""

    degrees: float

    def apply(self, views: Tensor, random: Random) -> Tensor:
        height, width = views.shape[2:]
        angle = (2 * random(1, 1) - 1) * math.radians(self.degrees)
        cos, sin = angle.cos(), angle.sin()
        across = torch.arange(width, device=views.device) - (width - 1) / 2
        down = torch.arange(height, device=views.device)[:, None] - (height - 1) / 2
        sources = (cos * across - sin * down) * 2 / width, (sin * across + cos * down) * 2 / height
        return functional.grid_sample(views, torch.stack(sources, dim=3), align_corners=False)


class Blur(Augmentation):
    """Blurs with a Gaussian kernel about a tenth as wide as the shorter side, at least 3 pixels."""

    probability: float

    def apply(self, views: Tensor, random: Random) -> Tensor:
        side = min(views.shape[2:])
        radius = min(max(1, side // 20), side - 1)
        choice, amount = random(2, 1, 1, 1).unbind(1)
        sigma = _MIN_BLUR + amount * (_MAX_BLUR - _MIN_BLUR)
        offsets = torch.arange(-radius, radius + 1, device=views.device).view(-1, 1, 1, 1, 1)
        taps = (-0.5 * (offsets / sigma).square()).softmax(0)
        blurred = functional.pad(views, [radius] * 4, mode="reflect")
        for axis in 2, 3:
            padded, length = blurred, views.shape[axis]
            blurred = taps[0] * padded.narrow(axis, 0, length)
            for shift in range(1, len(taps)):
                blurred.addcmul_(taps[shift], padded.narrow(axis, shift, length))
        return blurred.clamp_(0, 1).where(choice < self.probability, views)
