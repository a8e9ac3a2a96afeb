"""Colour changes on float (N, C, H, W) images in [0, 1], with other amounts for every image."""

from collections.abc import Callable

import torch
from torch import Tensor

from pacssl.augment.parameters import BRIGHTNESS, CONTRAST, HUE, SATURATION


def jitter(images: Tensor, amounts: Tensor, order: Tensor) -> Tensor:
    """Apply each image's four changes in its own order. May overwrite `images`."""
    if images.shape[1] == 1:
        return _jitter_gray(images, amounts, order)
    # Brightness, contrast and saturation are one formula, so three passes serve every order.
    # The hue turn falls before, between or after them.
    is_hue = order == HUE
    kinds = order.gather(1, is_hue.byte().argsort(dim=1, stable=True)[:, :3])
    factors = amounts.gather(1, kinds)
    of_gray = (1 - factors) * (kinds == SATURATION)
    of_mean = (1 - factors) * (kinds == CONTRAST)
    blends = torch.stack([factors, of_gray, of_mean])[..., None, None, None]
    turn = amounts[:, HUE]
    turns_now = is_hue & (turn != 0)[:, None]
    for place in range(4):
        images = _on_some(turns_now[:, place], _turn_hue, images, turn)
        if place < 3:
            images = _blend(images, *blends[:, :, place])
    return images


def grayscale(images: Tensor, chosen: Tensor) -> Tensor:
    """Remove the colour of the chosen images. May overwrite `images`."""
    if images.shape[1] == 1:
        return images
    return _on_some(chosen, lambda some: _gray(some).expand_as(some), images)


def _jitter_gray(images: Tensor, amounts: Tensor, order: Tensor) -> Tensor:
    """One channel has no saturation or hue: brightness comes before or after contrast."""
    places = order.argsort(dim=1)
    early = (places[:, BRIGHTNESS] < places[:, CONTRAST]).view(-1, 1, 1, 1)
    brightness = amounts[:, BRIGHTNESS].view(-1, 1, 1, 1)
    contrast = amounts[:, CONTRAST].view(-1, 1, 1, 1)
    images.mul_(brightness.where(early, 1)).clamp_(0, 1)
    shift = images.mean(dim=(2, 3), keepdim=True) * (1 - contrast)
    images.mul_(contrast).add_(shift).clamp_(0, 1)
    return images.mul_(brightness.where(~early, 1)).clamp_(0, 1)


def _blend(images: Tensor, of_image: Tensor, of_gray: Tensor, of_mean: Tensor) -> Tensor:
    gray = _gray(images)
    shift = gray.mean(dim=(2, 3), keepdim=True) * of_mean
    return torch.addcmul(gray.mul_(of_gray).add_(shift), images, of_image, out=images).clamp_(0, 1)


def _gray(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return (red * 0.2989).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def _turn_hue(images: Tensor, turn: Tensor) -> Tensor:
    """The round trip through HSV without its six cases. Angles are in sixths of the circle."""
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


def _on_some(
    chosen: Tensor, change: Callable[..., Tensor], images: Tensor, *amounts: Tensor
) -> Tensor:
    if images.device.type != "cpu":  # picking rows would make the host wait for the device
        return _on_all_then_pick(chosen, change, images, *amounts)
    rows = chosen.nonzero()[:, 0]
    changed = change(*(tensor.index_select(0, rows) for tensor in (images, *amounts)))
    return images.index_copy_(0, rows, changed)


def _on_all_then_pick(
    chosen: Tensor, change: Callable[..., Tensor], images: Tensor, *amounts: Tensor
) -> Tensor:
    return change(images, *amounts).where(chosen.view(-1, 1, 1, 1), images)
