"""The docs keep in step with the settings."""

import re

import pytest
from miniature import ROOT
from pydantic import BaseModel

from pacssl.settings.file import parse_config
from pacssl.settings.recipe import FitSettings, Recipe
from pacssl.settings.study import StudySettings
from pacssl.study.plan import Plan

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CONFIGURATION = (ROOT / "docs" / "configuration.md").read_text()


def keys(model, prefix=""):
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from keys(type(field.default), f"{name}.")
        else:
            shared = issubclass(model, FitSettings) and name in FitSettings.model_fields
            yield ("" if shared else prefix) + (field.alias or name)


def test_every_key_is_documented():
    assert not [k for k in (*keys(Recipe), *keys(StudySettings)) if f"`{k}`" not in CONFIGURATION]


def test_the_example_grid_has_the_runs_that_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```yaml\n(.*?)```", CONFIGURATION, re.S)
    plan = Plan(parse_config(example, "the docs"), ROOT / "workflow" / "scripts")
    assert sum(run.in_tables for run in plan.runs) == 2 * 2 * 2 + 2 * 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert not [target for target in targets if not (page.parent / target).exists()]
