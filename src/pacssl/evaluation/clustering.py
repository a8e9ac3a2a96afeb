"""How tightly the classes cluster: σ, σ′ and ζ of one posterior draw, on the test split."""

import torch
from torch import Generator, Tensor

from pacssl.evaluation.evaluation_settings import SigmaSettings
from pacssl.evaluation.outputs import Outputs, class_means
from pacssl.evaluation.supervised import Supervised, normal_equations
from pacssl.losses.pairs import average
from pacssl.utils.progress import progress


def deviations(a: Tensor, b: Tensor, means: Tensor, batch_size: int) -> dict[str, Tensor]:
    """From both views' embeddings and each row's class mean μ_y (paper A, Theorem 7, Lemma 6)."""
    along = torch.cat([(a * (b - means)).sum(1), (b * (a - means)).sum(1)])
    starts = range(0, len(a) - batch_size + 1, batch_size)
    crossed = (b[i : i + batch_size] @ a[i : i + batch_size].T for i in starts)
    return {
        "sigma": torch.cat([a - means, b - means]).norm(dim=1).mean(),
        "sigma_prime": along.abs().mean(),
        "sigma_prime_signed": along.mean(),
        "zeta": torch.stack([average((c - c.T).square()) / 2 for c in crossed]).mean(),
    }


def cluster(
    settings: SigmaSettings, losses: Supervised, train: Outputs, test: Outputs, generator: Generator
) -> dict[str, float]:
    """Also the test values of the transfer bounds: least squares on augmented images."""
    classes = len(losses.counts)
    (seen, labels), (unseen, truth) = train.rows_among(classes), test.rows_among(classes)
    if len(unseen) < 2:
        return {}
    means, equations, rounds = [], [], []
    with progress("sigma", settings.mean_views + settings.views) as bar:
        for _ in range(settings.mean_views):
            views = train.all_views(seen, generator)
            means.append(class_means(views, labels, classes))
            equations.append(normal_equations(views, labels, views.new_ones(classes)))
            bar.update()
        own_means = torch.stack(means).mean(0)[truth]
        maps = losses.minimisers(torch.stack(equations).sum(0))
        for _ in range(settings.views):
            a, b = test.all_views(unseen, generator), test.all_views(unseen, generator)
            values = deviations(a, b, own_means, min(losses.pretext.batch_size, len(a)))
            for name, weights in maps.items():
                quantity = "test_squared_loss" if name == "squared" else f"test_{name}"
                logits = torch.cat([a, b]) @ weights
                values[quantity] = losses.value(name, logits, truth.repeat(2))
            rounds.append(values)
            bar.update()
    quantities = {name: sum(float(r[name]) for r in rounds) / len(rounds) for name in rounds[0]}
    clean_means = class_means(train.all_clean(seen, generator)["embeddings"], labels, classes)
    offsets = test.all_clean(unseen, generator)["embeddings"] - clean_means[truth]
    return quantities | {"sigma_clean": float(offsets.norm(dim=1).mean())}
