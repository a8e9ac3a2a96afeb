"""The docs keep in step with the settings."""

import pkgutil
import re
from collections import Counter

import pytest
from core_support import blocks
from miniature import CONFIG, ROOT, numbers, run_in_process, write_images
from pydantic import BaseModel

from pacssl import verify
from pacssl.config.loading import parse_config
from pacssl.config.recipe import Recipe
from pacssl.config.study_settings import StudySettings
from pacssl.evaluation import quantities
from pacssl.evaluation.terms import PAIR_TERMS
from pacssl.study.study import Study
from pacssl.training.fit_settings import FitSettings

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CONFIGURATION = (ROOT / "docs" / "configuration.md").read_text()
STUDIES = (ROOT / "docs" / "studies.md").read_text()


def keys(model, prefix=""):
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from keys(type(field.default), f"{prefix}{name}.")
        else:
            shared = issubclass(model, FitSettings) and name in FitSettings.model_fields
            yield ("" if shared else prefix) + (field.alias or name)


def test_every_key_is_documented():
    assert not [k for k in (*keys(Recipe), *keys(StudySettings)) if f"`{k}`" not in CONFIGURATION]


def test_the_example_grid_has_the_runs_that_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example, _ = re.findall(r"```yaml\n(.*?)```", STUDIES, re.S)
    plan = Study(parse_config(example, "the docs"))
    assert sum(run.in_tables for run in plan.runs) == 2 * 2 * 2 + 2 * 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def leads(file, anchor):
        if not (target := page.parent / file if file else page).exists():
            return False
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        return anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    assert not [link for link in links if not leads(*link)]


def test_a_new_quantity_is_the_entry_and_the_term_that_the_docs_show(tmp_path):
    (example,) = blocks("architecture.md#A new quantity", "python")
    write_images(tmp_path / "stripes.npz")
    try:
        exec(example, vars(quantities) | {"PAIR_TERMS": PAIR_TERMS})
        study = run_in_process(tmp_path, CONFIG | {"prior": {"epochs": 1}}, "table")
        records = [verify(path) for path in study.glob("runs/*/certificates/*.misalignment.json")]
        assert (
            len(records) == 3 and "Misalignment" in (study / "tables/certificates.md").read_text()
        )
    finally:
        del quantities.QUANTITIES["misalignment"], PAIR_TERMS["misalignment"]
    values = numbers(study)
    assert 0 < values["empirical.holdout.misalignment"] < values["holdout.misalignment"] < 4


def test_no_two_classes_share_a_name():
    files = [path for path in (ROOT / "src").rglob("*.py") if not path.stem.startswith("__")]
    classes = [
        name for path in files for name in re.findall(r"^class (\w+)", path.read_text(), re.M)
    ]
    assert [name for name, count in Counter(classes).items() if count > 1] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_files_that_a_page_names_exist(page):
    paths = re.findall(r"`((?:\w+/)+\w+\.(?:py|smk|yaml))`", page.read_text())
    assert not [
        p for p in paths if not any((top / p).exists() for top in (ROOT, ROOT / "src/pacssl"))
    ]


def test_the_code_that_implements_the_papers_is_where_the_docs_say():
    table = (ROOT / "docs" / "papers.md").read_text().split("## ")[1]
    code = "".join(re.findall(r"^\|.*?\|(.*?)\|", table, re.M))
    names = re.findall(r"`([\w.]+)`", code)
    assert len(names) > 10
    for name in names:
        pkgutil.resolve_name(f"pacssl.{name}")


def test_no_two_modules_share_a_name():
    stems = [path.stem for path in (ROOT / "src").rglob("[a-z]*.py")]
    assert [stem for stem, count in Counter(stems).items() if count > 1] == []
