"""The usual way to do each task, which is also that of the papers' authors.

One PIL image at a time, float32, the default layout and allocator, a weight draw and a forward
pass for each view, the KL in every training pass, and SGD. Nothing here imports pacssl.
"""

import math
from collections.abc import Callable
from itertools import count

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torchvision import transforms

from benchmarks.baseline_network import encoder, total_kl
from benchmarks.cases import BETA, DELTA, LAMBDA, MEAN, STD, TRAINING_IMAGES, Case, Step

DRAWS_PER_BATCH = 100


def build(case: Case) -> Step:
    """Return the baseline's step for a case."""
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    augment = _augmentation(case, device)
    if case.task == "augment":
        return augment
    network = encoder(case.dataset).to(device)
    return (_training if case.task == "train" else _measurement)(network, augment)


def _augmentation(case: Case, device: torch.device) -> Callable[[], list[Tensor]]:
    pixels = case.images()
    transform = transforms.Compose(
        [
            transforms.RandomResizedCrop(case.shape[:2]),
            transforms.RandomHorizontalFlip(),
            transforms.RandomApply([transforms.ColorJitter(0.4, 0.4, 0.4, 0.1)], p=0.8),
            transforms.RandomGrayscale(0.2),
            transforms.ToTensor(),
            transforms.Normalize([MEAN], [STD]),
        ]
    )

    def augment() -> list[Tensor]:
        images = [Image.fromarray(image.squeeze()) for image in pixels]
        return [torch.stack([transform(image) for image in images]).to(device) for _ in range(2)]

    return augment


def _training(network: nn.Module, augment: Callable[[], list[Tensor]]) -> Step:
    optimiser = torch.optim.SGD(network.parameters(), lr=1e-3, momentum=0.9)

    def step() -> float:
        optimiser.zero_grad()
        loss = vicreg(*(network(view) for view in augment()))
        objective(loss, total_kl(network)).backward()
        optimiser.step()
        return loss.item()

    return step


def _measurement(network: nn.Module, augment: Callable[[], list[Tensor]]) -> Step:
    """A step is one draw. The first makes the views, in the warm-up, and the rest reuse them."""
    network.eval()
    draws = count()
    views: list[Tensor] = []

    @torch.no_grad()
    def step() -> float:
        if next(draws) % DRAWS_PER_BATCH == 0:
            views[:] = augment()
        return vicreg(*(network(view) for view in views)).item()

    return step


def vicreg(first: Tensor, second: Tensor) -> Tensor:
    """Return the VICReg loss of two views' outputs."""
    first, second = functional.normalize(first), functional.normalize(second)
    pairs, dim = first.shape
    invariance = 2 - 2 * (first * second).sum(dim=1).mean()
    spread = torch.stack(
        [(view @ view.T).fill_diagonal_(0).square().sum() for view in (first, second)]
    )
    return BETA * invariance + LAMBDA * (spread.mean() / (pairs * (pairs - 1)) - 1 / dim)


def objective(loss: Tensor, kl: Tensor) -> Tensor:
    """Return the papers' training objective, given a batch's VICReg loss and the KL divergence."""
    confidence = math.log(math.sqrt(TRAINING_IMAGES) / DELTA)
    return loss / (4 * BETA + LAMBDA) + ((kl + confidence) / (2 * TRAINING_IMAGES)).sqrt()
