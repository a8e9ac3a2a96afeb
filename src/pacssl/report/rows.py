"""The rows of the tables that have a column for each setting."""

from pacssl.evaluation.quantities import FAMILIES, quantity
from pacssl.report.phrases import PREDICTORS

Lines = list[tuple[str, ...]]
"""Each row's label, and then its key in a run's values, for each group of columns."""
Blocks = dict[str, Lines]
"""By the section's title."""

_FEATURES = {"projection": "with head", "backbone": "no head"}
_LOSSES = {"supje": "SupJE loss", "cross_entropy": "Cross-entropy"}


def _probe(features: str, loss: str, fit: str = "adam_unit") -> Lines:
    """The loss and the accuracy of one and the same probe."""
    probe = f"probe.{features}.{loss}.{fit}"
    return [(_LOSSES[loss], f"{probe}.loss"), ("Top-1", f"{probe}.top1")]


def _simclr(test: str, prefix: str, extended_kl: str, mcdiarmid: str) -> Blocks:
    bounds = {
        "kl": "kl bound (iid)",
        "catoni": "Catoni's bound (iid)",
        "classic": "Classic bound (iid)",
        "f_divergence": "Nozawa et al.",
        "extended_kl": f"{extended_kl} (extended kl)",
        "mcdiarmid": f"{mcdiarmid} (McDiarmid)",
    }
    return {
        "Measured": [("Test loss", test)],
        "Published bounds": [(label, f"{prefix}.{key}") for key, label in bounds.items()],
    }


def _certified(*names: str) -> Blocks:
    """Each predictor's bound above its own test value."""
    blocks: Blocks = {}
    for found in map(quantity, names):
        lines = blocks[f"Certified: {found.label}"] = []
        for family in FAMILIES:
            lines.append((PREDICTORS[family], f"{family}.{found.name}"))
            lines.append(("↳ its test value", found.tested(family)))
    return blocks


_KL: Blocks = {"Divergence": [("KL/n", "kl_per_n")]}

# Paper A: VICReg, SCL and Barlow Twins.
_A_DOWNSTREAM: Blocks = {
    "Published transfer bound (Theorem 7)": [
        ("From Corollary 5", "published.transfer"),
        ("From the test loss", "published.transfer_from_test"),
    ],
    "Probe, with head": _probe("projection", "supje"),
}
A_BOUNDS: Blocks = {
    "Measured": [("Pretext test loss", "test_loss")],
    "Published pretext bounds": [
        ("Classic bound (iid)", "published.classic"),
        ("Catoni's bound (iid)", "published.catoni"),
        ("Corollary 5 (McDiarmid)", "published.mcdiarmid"),
    ],
    **_KL,
    **_A_DOWNSTREAM,
}
A_CROPPING: Blocks = {
    **_A_DOWNSTREAM,
    "Clustering": [("σ", "sigma"), ("σ′ (refined)", "sigma_prime")],
}
A_PROBES: Blocks = {
    f"Top-1 (%), {where}": [
        (label, f"probe.{features}.{loss}.adam_unit.top1") for loss, label in _LOSSES.items()
    ]
    for features, where in _FEATURES.items()
}

# Paper B: SimCLR.
B_LOSS = _simclr("test_loss", "published", "Theorem 4", "Theorem 3") | _KL
B_RISK = _simclr("test_zero_one", "published.zero_one", "Theorem 7", "Theorem 6")
B_BOTH: Blocks = {
    title: [(*loss, risk[1]) for loss, risk in zip(lines, B_RISK[title], strict=True)]
    for title, lines in _simclr("test_loss", "published", "Theorems 4, 7", "Theorems 3, 6").items()
} | {"Divergence": [("KL/n", "kl_per_n", "")]}
B_DOWNSTREAM: Blocks = {
    "Published transfer bounds, from the test loss": [
        ("Bao et al.", "published.bao_from_test"),
        ("Theorem 5", "published.transfer_from_test"),
    ],
    **{f"Probe, {where}": _probe(key, "cross_entropy") for key, where in _FEATURES.items()},
}
B_PRIORS = _certified("loss", "zero_one", "top1_error") | B_LOSS | B_DOWNSTREAM
B_HEADS = _certified("loss", "top1_error", "probe_cross_entropy") | B_DOWNSTREAM

FURTHER: Blocks = {
    "Measured": [
        ("Pretext test loss, untrained", "untrained_test_loss"),
        ("σ′, signed", "sigma_prime_signed"),
    ],
    "Published transfer bounds, from the pretext bound": [
        ("Theorem 7 (A) or 5 (B)", "published.transfer"),
        ("Remark 15 (A), signed σ′", "published.transfer_signed"),
        ("Corollary 8 (A), squared loss", "published.squared_loss"),
        ("Bao et al.", "published.bao"),
    ],
    **{
        f"Probe with plain logits, {where}, fitted by {label}": _probe(features, loss, "adam")
        for features, where in _FEATURES.items()
        for loss, label in _LOSSES.items()
    },
}
