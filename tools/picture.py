"""Draw the README's picture from results/reference.

Usage: python -m tools.picture
"""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pacssl.report.figures.style import use_style
from pacssl.report.formatting import format_number, format_percent
from tools.publish import ROOT
from tools.reference_tables import main_run, read_study

PICTURE = ROOT / "docs" / "images" / "result.png"
STUDIES = {"MNIST": "mnist-main", "CIFAR-10\n(JPEG copy)": "cifar10-main"}
PHOTOS = "clothing"
BLUE, ORANGE, GRAY = "C0", "C3", "C6"  # in the figures' cycle of colours
LOSSES = {
    "test images": ("test_loss", GRAY),
    "our certificate": ("certified.loss", BLUE),
    "published: McDiarmid": ("published.mcdiarmid", ORANGE),
    "published: Catoni": ("published.catoni", ORANGE),
    "published: classic": ("published.classic", ORANGE),
}


def plot_errors(axes: Axes) -> None:
    """Plot each classifier's certified top-1 error beside its measured ones."""
    runs = {title: main_run(study).values for title, study in STUDIES.items()}
    (photos,) = (run for run in read_study(PHOTOS).study.runs if run.selected)
    runs["Clothing photos,\nnew senders"] = photos.values
    bars = (
        (-0.28, "holdout.top1_error", "certified at most", BLUE),
        (0, "empirical.holdout.top1_error", "certifying images", "#b5bcc2"),
        (0.28, "test.holdout.top1_error", "test images", GRAY),
    )
    for shift, key, label, color in bars:
        values = {row + shift: run[key] for row, run in enumerate(runs.values()) if key in run}
        container = axes.barh(list(values), list(values.values()), 0.27, color=color, label=label)
        axes.bar_label(
            container, [format_percent(v, up=shift < 0) for v in values.values()], padding=3
        )
    axes.set_yticks(range(len(runs)), list(runs))
    axes.legend(loc="upper right", borderpad=0)
    axes.set_title("Top-1 error", loc="left", weight="bold")


def plot_losses(axes: Axes) -> None:
    """Plot our certificate on the loss beside the test loss and the published bounds."""
    run = main_run(STUDIES["MNIST"]).values
    keys, colors = zip(*LOSSES.values(), strict=True)
    container = axes.barh(list(LOSSES), [run[key] for key in keys], 0.65, color=colors)
    axes.bar_label(
        container, [format_number(run[key], up="test" not in key) for key in keys], padding=3
    )
    axes.set_title("VICReg loss on MNIST", loc="left", weight="bold")


def draw_picture() -> None:
    """Draw both panels, and save the picture."""
    with use_style(
        {
            "axes.grid": False,
            "font.size": 8,
            "axes.titlesize": 9,
            "ytick.labelsize": 8,
            "legend.fontsize": 8,
        }
    ):
        figure = Figure(figsize=(7.2, 2.1), layout="constrained")
        for axes, plot in zip(figure.subplots(1, 2), (plot_errors, plot_losses), strict=True):
            plot(axes)
            axes.invert_yaxis()
            axes.set(xticks=[], xmargin=0.25)
            axes.tick_params(length=0)
            axes.spines["bottom"].set_visible(False)
        PICTURE.parent.mkdir(exist_ok=True)
        figure.savefig(PICTURE, dpi=150)


if __name__ == "__main__":
    draw_picture()
