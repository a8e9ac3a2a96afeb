"""Paper B's Tables 2 to 6: SimCLR."""

from collections.abc import Iterator

from pacssl.report.layout import Lines, TextTable, by_setting, certified_lines
from pacssl.report.results import Results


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


LOSS = {
    "Certified upper bounds on the loss": certified_lines(["loss", "mcdiarmid"]),
    "Measured loss": [
        ("Test loss", "test_loss"),
        ("Test loss, untrained", "untrained_test_loss"),
        ("KL/n", "kl_per_n"),
    ],
    "Published bounds on the loss": _published("published", 4, 3),
}
RISK = {
    "Certified upper bound on the 0-1 risk": certified_lines(["zero_one"]),
    "Measured 0-1 risk": [("Test risk", "test_zero_one")],
    "Published bounds on the 0-1 risk": _published("published.zero_one", 7, 6),
}
DOWNSTREAM = {
    "Certified upper bounds": certified_lines(
        ["top1_error", "top1_error_projection", "squared_loss"]
    ),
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

MNIST = ("mnist", "mnist-5k")
LAYOUTS = {
    2: (("cifar10",), "SimCLR loss and contrastive 0-1 risk", LOSS | RISK),
    3: (("cifar10",), "Downstream classification", DOWNSTREAM),
    4: (MNIST, "SimCLR loss", LOSS),
    5: (MNIST, "Contrastive 0-1 risk", RISK),
    6: (MNIST, "Downstream classification", DOWNSTREAM),
}


def tables(study: Results) -> Iterator[TextTable]:
    cells = [cell for cell in study.table_cells() if cell.settings["loss"] == "simclr"]
    for number, (datasets, subject, blocks) in LAYOUTS.items():
        if columns := [cell for cell in cells if cell.settings["dataset"] in datasets]:
            title = f"{subject} (paper B, Table {number})"
            yield by_setting(study, f"b{number}", title, columns, blocks)
