"""Compare `certify_posterior` on supervised MNIST with the bound of PAC-Bayes with Backprop (PBB).

python -m benchmarks.supervised [--data FOLDER] [--passes 1 10 100]

Both bound the same posteriors of a small MLP, from the same number of passes and with δ = 0.035.
PBB (Pérez-Ortiz et al., 2021) gives 0.025 of that to PAC-Bayes-kl, and 0.01 to the weight draws.
"""

import argparse
import math
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import rel_entr
from tabulate import tabulate
from torch import Tensor, nn

import pacssl
from pacssl.config.data_settings import DataSettings
from pacssl.data.preparing import prepare
from pacssl.data.store import open_dataset

DELTA, MONTE_CARLO_DELTA = 0.025, 0.01
PAPERS_PASSES = 150_000
_LEAST_PROBABILITY = 1e-4  # PBB clamps the cross-entropy there, and scales it to [0, 1]


def pbb_bound(error: float, passes: int, kl: float, n: int) -> float:
    """Return PBB's bound, from the mean error of `passes` networks on all n images."""

    def inverse(q: float, budget: float) -> float:
        def excess(p: float) -> float:
            return rel_entr(q, p) + rel_entr(1 - q, 1 - p) - budget

        top = 1 - 1e-12
        return brentq(excess, q + 1e-15, top) if q < top and excess(top) > 0 else 1.0

    on_sample = inverse(error, math.log(2 / MONTE_CARLO_DELTA) / passes)
    return inverse(on_sample, (kl + math.log(2 * math.sqrt(n) / DELTA)) / n)


def train(model: nn.Module, images: Tensor, labels: Tensor, eta: float, rate: float) -> None:
    """Train for five epochs: a `GaussianModule` on PBB's f_quad, and any other on the risk."""
    optimizer, floor = torch.optim.Adam(model.parameters(), rate), math.log(_LEAST_PROBABILITY)
    for _ in range(5):
        for rows in torch.randperm(len(images)).split(250):
            log_probabilities = model(images[rows]).log_softmax(1).clamp(min=floor)
            objective = nn.functional.nll_loss(log_probabilities, labels[rows]) / -floor
            if isinstance(model, pacssl.GaussianModule):
                objective = pacssl.objectives.quadratic(objective, model.kl(), len(images), eta=eta)
            optimizer.zero_grad()
            objective.backward()
            optimizer.step()


@torch.no_grad()
def compare(
    posterior: pacssl.GaussianModule, images: Tensor, labels: Tensor, all_passes: list[int]
) -> list[dict[str, float]]:
    """Return both bounds for each number of passes, and PBB's as if it had its paper's number."""
    redraw, generator = posterior.sampler(), torch.Generator().manual_seed(0)
    errors = [
        float((redraw(generator)(images).argmax(1) != labels).double().mean())
        for _ in range(max(all_passes))
    ]
    kl, n, rows = posterior.exact_kl(), len(images), []
    for passes in all_passes:
        start = time.process_time()
        certificates = pacssl.certify_posterior(
            posterior, images, labels, delta=DELTA + MONTE_CARLO_DELTA, passes=passes
        )
        row = {"n": n, "KL": kl, "error": float(np.mean(errors)), "passes": passes}
        row["pacssl"] = certificates["certified.top1_error"].bound
        row["PBB"] = pbb_bound(float(np.mean(errors[:passes])), passes, kl, n)
        row[f"PBB, {PAPERS_PASSES:,}"] = pbb_bound(row["error"], PAPERS_PASSES, kl, n)
        rows.append(row | {"CPU seconds": round(time.process_time() - start, 1)})
    return rows


def _read_mnist(path: str | None) -> tuple[Tensor, Tensor]:
    with TemporaryDirectory() as name:
        prepare(DataSettings(name="mnist", path=path), Path(name), Path(name), {})
        data = open_dataset(Path(name)).train
        return (torch.tensor(data.images).flatten(1) / 255 - 0.13) / 0.31, torch.tensor(data.labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder with MNIST's files; by default it is downloaded")
    parser.add_argument("--passes", type=int, nargs="+", default=[1, 10, 100])
    arguments = parser.parse_args()
    images, labels = _read_mnist(arguments.data)
    labels, half, rows = labels.long(), len(images) // 2, []
    # The prior's images, σ, the weight of the KL, and the posterior's learning rate.
    for title, seen, sigma, eta, rate in (
        ("random", 0, 0.03, 1.0, 1e-3),
        ("random, large KL", 0, 0.03, 0.01, 3e-3),
        ("learnt", half, 0.01, 1.0, 1e-5),
    ):
        torch.manual_seed(0)
        module = nn.Sequential(nn.Linear(784, 100), nn.ReLU(), nn.Linear(100, 10))
        if seen:
            train(module, images[:seen], labels[:seen], 0, 2e-3)
        posterior = pacssl.GaussianModule(module, sigma).posterior()
        train(posterior, images, labels, eta, rate)
        results = compare(posterior, images[seen:], labels[seen:], arguments.passes)
        rows += [{"prior": title} | row for row in results]
    print(tabulate(rows, "keys", "pipe", floatfmt=".4g"))


if __name__ == "__main__":
    main()
