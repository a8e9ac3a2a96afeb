"""Write the three figures that every study has."""

from pathlib import Path

from pacssl.report import canvas, curves, dots
from pacssl.report.results import load

FIGURES = {"bounds": dots.bounds, "sigma": dots.sigma, "training": curves.training}


def write_figures(study: Path) -> None:
    results = load(study)
    for name, draw in FIGURES.items():
        canvas.save(results, name, draw)
