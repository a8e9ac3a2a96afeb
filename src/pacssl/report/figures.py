"""Write the three figures that every study has."""

from pacssl.report import canvas, curves, dots
from pacssl.report.results import Results

FIGURES = {"bounds": dots.bounds, "sigma": dots.sigma, "training": curves.training}


def write_figures(results: Results) -> None:
    for name, draw in FIGURES.items():
        canvas.save(results, name, draw)
