"""Fill the pages' templates, in which users' text stays text."""

import re
from importlib.resources import files
from pathlib import Path

from jinja2 import DictLoader, Environment, StrictUndefined

from pacssl.report.rounding import number, percent
from pacssl.utils.storage import write_text

# Each is named here, so that an edit of it changes this module's fingerprint.
_TEMPLATES = ("frame.html", "parts.html", "card.html", "page.html")


def write_html(path: Path, template: str, **context: object) -> None:
    texts = {name: (files("pacssl.report") / name).read_text("utf-8") for name in _TEMPLATES}
    environment = Environment(
        loader=DictLoader(texts), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"number": number, "percent": percent, "abridged": _abridged}
    write_text(path, environment.get_template(template).render(context))


def _abridged(claim: str) -> str:
    """A threshold's further digits are in its record."""
    return re.sub(r"(\d\.\d{4})\d{3,}", r"\1…", claim)
