"""Paper A's Tables 2 to 6: VICReg, SCL and Barlow Twins."""

import math
from collections.abc import Iterator

from pacssl.report.layout import Lines, TextTable, by_setting, certified_lines
from pacssl.report.phrases import CERTIFIED
from pacssl.report.results import Cell, Results

PRETEXT: Lines = [
    ("Classic bound (iid)", "published.classic"),
    ("Catoni's bound (iid)", "published.catoni"),
    ("Corollary 5 (McDiarmid)", "published.mcdiarmid"),
]
TRANSFER: Lines = [
    ("Theorem 7 from Corollary 5", "published.transfer"),
    ("Theorem 7 from the test loss", "published.transfer_from_test"),
    ("Signed σ′, from Corollary 5", "published.transfer_signed"),
    ("Signed σ′, from the test loss", "published.transfer_signed_from_test"),
    ("↳ trivial SupJE loss", "trivial.supje"),
    ("Corollary 8 from Corollary 5", "published.squared_loss"),
    ("Corollary 8 from the test loss", "published.squared_loss_from_test"),
    ("↳ trivial squared loss", "trivial.squared_loss"),
]
MEASURED: Lines = [
    ("Pretext test loss", "test_loss"),
    ("Pretext test loss, untrained", "untrained_test_loss"),
    ("Top-1 test error, no head", "test_top1_error"),
    ("KL/n", "kl_per_n"),
]
PROBE: Lines = [
    ("SupJE loss, unit logits", "probe.projection.supje.adam_unit.loss"),
    ("Top-1, unit logits", "probe.projection.supje.adam_unit.top1"),
    ("SupJE loss, plain logits", "probe.projection.supje.adam.loss"),
    ("Top-1, plain logits", "probe.projection.supje.adam.top1"),
]
CLUSTERING: Lines = [
    ("σ", "sigma"),
    ("σ′ (refined)", "sigma_prime"),
    ("σ′, signed", "sigma_prime_signed"),
]

BOUNDS = {
    "Certified upper bounds": certified_lines(CERTIFIED),
    "Measured": MEASURED,
    "Published pretext bounds": PRETEXT,
    "Published transfer bounds": TRANSFER,
    "Measured probe, with head": PROBE,
}
CROPPING = {
    "Certified upper bounds": certified_lines(["top1_error", "supje", "squared_loss"]),
    "Published transfer bounds": TRANSFER[:5],
    "Measured probe, with head": PROBE,
    "Measured clustering": CLUSTERING,
}
PROBE_LOSSES = {
    f"Measured top-1 (%), {where}": [
        (f"{loss}, {logits} logits", f"probe.{features}.{key}.{fit}.top1")
        for fit, logits in (("adam_unit", "unit"), ("adam", "plain"))
        for key, loss in (("supje", "SupJE"), ("cross_entropy", "Cross-entropy"))
    ]
    for features, where in (("projection", "with head"), ("backbone", "no head"))
}
NUMBERS = {("cifar10",): (2, 3), ("mnist", "mnist-5k"): (4, 5)}


def tables(study: Results) -> Iterator[TextTable]:
    cells = [cell for cell in study.table_cells() if cell.settings["loss"] != "simclr"]
    cropped = [cell for cell in cells if cell.settings["crop"]]
    for datasets, (first, second) in NUMBERS.items():
        if columns := [cell for cell in cropped if cell.settings["dataset"] in datasets]:
            title = f"Pretext and transfer bounds (paper A, Table {first})"
            yield by_setting(study, f"a{first}", title, columns, BOUNDS)
        if columns := _cropping([cell for cell in cells if cell.settings["dataset"] in datasets]):
            title = f"With and without cropping (paper A, Table {second})"
            yield by_setting(study, f"a{second}", title, columns, CROPPING, crop=True)
    if columns := [cell for cell in cropped if study.labelled(cell)]:
        title = "SupJE and cross-entropy probes (paper A, Table 6)"
        yield by_setting(study, "a6", title, columns, PROBE_LOSSES, percent=True)


def _cropping(cells: list[Cell]) -> list[Cell]:
    """VICReg at the SL-ratio of ten classes, and any other setting that also ran uncropped."""

    def setting(cell: Cell) -> tuple:
        return tuple(cell.settings[key] for key in ("loss", "beta", "lambda"))

    def at_ratio(loss: str, beta: float, lam: float) -> bool:
        return loss == "vicreg" and math.isclose(lam, 10 * beta)

    uncropped = {setting(cell) for cell in cells if not cell.settings["crop"]}
    return [cell for cell in cells if setting(cell) in uncropped or at_ratio(*setting(cell))]
