"""Projection onto the unit sphere, where every bound assumes the embeddings to lie."""

import torch
from torch import Tensor


def unit(vectors: Tensor) -> Tensor:
    """Rows of unit length; a zero row becomes the first axis, a non-finite one stays non-finite."""
    largest = vectors.detach().abs().amax(1, keepdim=True)
    is_zero = largest == 0
    # Dividing by the largest entry first keeps the squares from overflowing or vanishing.
    scaled = vectors / (largest + is_zero)
    scaled = torch.cat([scaled[:, :1] + is_zero, scaled[:, 1:]], dim=1)
    return scaled / scaled.norm(dim=1, keepdim=True)
