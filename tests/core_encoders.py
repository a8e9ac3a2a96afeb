"""Modules as users write them, for (8, 8, 3) images; the tests name them by import path."""

import torch
from torch import nn


class Plain(nn.Module):
    """Calls .view(), and has dropout, buffers and a frozen layer."""

    def __init__(self, width=10):
        super().__init__()
        self.frozen = nn.Conv2d(3, 2, 1).requires_grad_(False)
        self.convolution = nn.Conv2d(2, 4, 3)
        self.dropout = nn.Dropout()
        self.linear = nn.Linear(4 * 6 * 6, width)
        self.register_buffer("offset", torch.randn(width))
        self.register_buffer("order", torch.randperm(width), persistent=False)

    def forward(self, images):
        maps = self.dropout(self.convolution(self.frozen(images)))
        return (self.linear(maps.view(len(images), -1)) + self.offset)[:, self.order]


class InPlace(Plain):
    def forward(self, images):
        return super().forward(images.mul_(2))


def with_batch_norm(**arguments):
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4, **arguments), nn.Dropout())


def with_batch_statistics():
    return with_batch_norm(track_running_stats=False)


class Centred(Plain):
    def forward(self, images):
        return super().forward(images - images.mean(0))


class CentredInTwos(Plain):
    def forward(self, images):
        twos = super().forward(images).unflatten(0, (-1, 2))
        return (twos - twos.mean(1, keepdim=True)).flatten(0, 1)


class Gated(Plain):
    """Couples a batch as soon as its gate leaves zero, like a residual branch."""

    def __init__(self):
        super().__init__()
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, images):
        features = super().forward(images)
        return features + self.gate * features.mean(0)


class Noisy(Plain):
    def forward(self, images):
        return nn.functional.dropout(super().forward(images))


class Remembering(Plain):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, images):
        self.seen.lerp_(images.mean(), 0.1)
        return super().forward(images)


def shrunk_to_a_pixel(stride):
    """The last kernel's outer taps see nothing but padding."""
    return nn.Sequential(nn.Conv2d(3, 48, 8), nn.Conv2d(48, 48, 3, stride, padding=1))
