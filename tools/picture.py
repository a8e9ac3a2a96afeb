"""Draw the README's picture from results/reference.

Usage: python -m tools.picture
"""

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pacssl.report import canvas
from pacssl.report.results import read_results
from pacssl.report.rounding import number, percent
from tools.publish import REFERENCE, ROOT
from tools.reference_tables import main_run

PICTURE = ROOT / "docs" / "images" / "result.png"
STUDIES = {"MNIST": "mnist-main", "CIFAR-10\n(JPEG copy)": "cifar10-main"}
PHOTOS = "clothing"
LOSSES = {
    "test images": ("test_loss", canvas.GRAY),
    "our certificate": ("certified.loss", canvas.BLUE),
    "published: McDiarmid": ("published.mcdiarmid", canvas.ORANGE),
    "published: Catoni": ("published.catoni", canvas.ORANGE),
    "published: classic": ("published.classic", canvas.ORANGE),
}


def errors(axes: Axes) -> None:
    runs = {title: main_run(study).values for title, study in STUDIES.items()}
    (photos,) = (run for run in read_results(REFERENCE / PHOTOS).study.runs if run.selected)
    runs["Clothing photos,\nnew senders"] = photos.values
    bars = (
        (-0.28, "holdout.top1_error", "certified at most", canvas.BLUE),
        (0, "empirical.holdout.top1_error", "certifying images", "#b5bcc2"),
        (0.28, "test.holdout.top1_error", "test images", canvas.GRAY),
    )
    for shift, key, label, color in bars:
        values = {row + shift: run[key] for row, run in enumerate(runs.values()) if key in run}
        drawn = axes.barh(list(values), list(values.values()), 0.27, color=color, label=label)
        axes.bar_label(drawn, [percent(v, up=shift < 0) for v in values.values()], padding=3)
    axes.set_yticks(range(len(runs)), list(runs))
    axes.legend(loc="upper right", borderpad=0)
    axes.set_title("Top-1 error", loc="left", weight="bold")


def losses(axes: Axes) -> None:
    run = main_run(STUDIES["MNIST"]).values
    keys, colors = zip(*LOSSES.values(), strict=True)
    drawn = axes.barh(list(LOSSES), [run[key] for key in keys], 0.65, color=colors)
    axes.bar_label(drawn, [number(run[key], up="test" not in key) for key in keys], padding=3)
    axes.set_title("VICReg loss on MNIST", loc="left", weight="bold")


def draw() -> None:
    with style.context(["default", canvas.STYLE, {"axes.grid": False}]):
        figure = Figure(figsize=(7.2, 2.1), layout="constrained")
        for axes, fill in zip(figure.subplots(1, 2), (errors, losses), strict=True):
            fill(axes)
            axes.invert_yaxis()
            axes.set(xticks=[], xmargin=0.25)
            axes.tick_params(length=0)
            axes.spines["bottom"].set_visible(False)
        PICTURE.parent.mkdir(exist_ok=True)
        figure.savefig(PICTURE, dpi=150)


if __name__ == "__main__":
    draw()
