"""The same augmentation in kornia, which also works on whole batches."""

import torch
from kornia import augmentation

from benchmarks.cases import MEAN, STD, Case, Step


def build(case: Case) -> Step:
    """Return a step that makes two views of each image of a batch."""
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    images = torch.from_numpy(case.images()).to(device)
    transform = torch.nn.Sequential(
        # "resample" is kornia's batched crop; its default loops over the images.
        augmentation.RandomResizedCrop(case.shape[:2], cropping_mode="resample"),
        augmentation.RandomHorizontalFlip(),
        augmentation.ColorJitter(0.4, 0.4, 0.4, 0.1, p=0.8),
        augmentation.RandomGrayscale(p=0.2),
        augmentation.Normalize(MEAN, STD),
    )
    return lambda: transform(images.permute(0, 3, 1, 2).repeat(2, 1, 1, 1) / 255)
