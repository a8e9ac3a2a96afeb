"""The rows of the papers' tables. Certificates stand next to the formulas that they replace."""

Lines = list[tuple[str, str]]
"""Each row's label, and its key in a run's values."""
Blocks = dict[str, Lines | None]
"""A section's title and lines; or the name of a certified quantity, which brings its own."""

PRETEXT = [
    ("Classic bound (iid)", "published.classic"),
    ("Catoni's bound (iid)", "published.catoni"),
    ("Corollary 5 (McDiarmid)", "published.mcdiarmid"),
]
TRANSFER = [
    ("Theorem 7 from Corollary 5", "published.transfer"),
    ("Theorem 7 from the test loss", "published.transfer_from_test"),
    ("Signed σ′, from Corollary 5", "published.transfer_signed"),
    ("Signed σ′, from the test loss", "published.transfer_signed_from_test"),
    ("↳ trivial SupJE loss", "trivial.supje"),
    ("Corollary 8 from Corollary 5", "published.squared_loss"),
    ("Corollary 8 from the test loss", "published.squared_loss_from_test"),
    ("↳ trivial squared loss", "trivial.squared_loss"),
]
MEASURED = [
    ("Pretext test loss, untrained", "untrained_test_loss"),
    ("KL/n", "kl_per_n"),
]
PROBE = [
    ("SupJE loss, unit logits", "probe.projection.supje.adam_unit.loss"),
    ("Top-1, unit logits", "probe.projection.supje.adam_unit.top1"),
    ("SupJE loss, plain logits", "probe.projection.supje.adam.loss"),
    ("Top-1, plain logits", "probe.projection.supje.adam.top1"),
]
CLUSTERING = [
    ("σ", "sigma"),
    ("σ′ (refined)", "sigma_prime"),
    ("σ′, signed", "sigma_prime_signed"),
]


def _published(prefix: str, extended_kl: int, mcdiarmid: int) -> Lines:
    return [
        ("kl bound (iid)", f"{prefix}.kl"),
        ("Catoni's bound (iid)", f"{prefix}.catoni"),
        ("Classic bound (iid)", f"{prefix}.classic"),
        ("Nozawa et al. (f-divergence)", f"{prefix}.f_divergence"),
        (f"Theorem {extended_kl} (extended kl)", f"{prefix}.extended_kl"),
        (f"Theorem {mcdiarmid} (McDiarmid)", f"{prefix}.mcdiarmid"),
    ]


def _probe(features: str) -> Lines:
    return [
        (f"{label}, {logits} logits", f"probe.{features}.cross_entropy.{fit}.{score}")
        for fit, logits in (("adam_unit", "unit"), ("adam", "plain"))
        for score, label in (("loss", "Cross-entropy"), ("top1", "Top-1"))
    ]


# Paper A: VICReg, SCL and Barlow Twins.
A_BOUNDS: Blocks = {
    **dict.fromkeys(["loss", "mcdiarmid"]),
    "Published pretext bounds": PRETEXT,
    "Measured": MEASURED,
    **dict.fromkeys(["top1_error", "probe_supje", "probe_squared_loss", "supje", "squared_loss"]),
    "Published transfer bounds": TRANSFER,
    "Measured probe, with head": PROBE,
}
A_CROPPING: Blocks = {
    **dict.fromkeys(["top1_error", "probe_supje", "probe_squared_loss", "supje"]),
    "Published transfer bounds": TRANSFER[:5],
    "Measured probe, with head": PROBE,
    "Measured clustering": CLUSTERING,
}
A_PROBES: Blocks = {
    f"Measured top-1 (%), {where}": [
        (f"{loss}, {logits} logits", f"probe.{features}.{key}.{fit}.top1")
        for fit, logits in (("adam_unit", "unit"), ("adam", "plain"))
        for key, loss in (("supje", "SupJE"), ("cross_entropy", "Cross-entropy"))
    ]
    for features, where in (("projection", "with head"), ("backbone", "no head"))
}

# Paper B: SimCLR.
B_LOSS: Blocks = {
    **dict.fromkeys(["loss", "mcdiarmid"]),
    "Published bounds on the loss": _published("published", 4, 3),
    "Measured": MEASURED,
}
B_RISK: Blocks = {
    "zero_one": None,
    "Published bounds on the 0-1 risk": _published("published.zero_one", 7, 6),
}
B_DOWNSTREAM: Blocks = {
    **dict.fromkeys(["top1_error", "top1_error_projection", "squared_loss", "probe_cross_entropy"]),
    "Published transfer bounds": [
        ("Bao et al. from the test loss", "published.bao_from_test"),
        ("Theorem 5 from the test loss", "published.transfer_from_test"),
        ("Bao et al. from the pretext bound", "published.bao"),
        ("Theorem 5 from the pretext bound", "published.transfer"),
        ("↳ trivial cross-entropy", "trivial.cross_entropy"),
    ],
    "Measured probe, with head": _probe("projection"),
    "Measured probe, no head": _probe("backbone"),
}
B_PRIORS: Blocks = {
    **dict.fromkeys(["loss", "zero_one", "top1_error"]),
    "Published bounds on the loss": _published("published", 4, 3)[-2:],
    "Published bounds on the 0-1 risk": _published("published.zero_one", 7, 6)[-2:],
    "Measured": MEASURED,
    "Measured probe, with head": _probe("projection")[:2],
    "Measured probe, no head": _probe("backbone")[:2],
}
B_HEADS: Blocks = {"loss": None, **B_DOWNSTREAM}
