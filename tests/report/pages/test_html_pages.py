"""A study's page, and the findings that it shares with the terminal."""

import html
import json
import re
import shutil
from pathlib import Path
from unittest import mock

import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from report.synthetic import (
    AWKWARD,
    made_up_records,
    paper_grid,
    run,
    sweep_grid,
    without_average,
    write_study,
)

from pacssl.report.pages.html_pages import write_page
from pacssl.report.pages.summary import summarise_study
from pacssl.report.results import read_results
from pacssl.report.tabulation import build_all_tables
from pacssl.utils.errors import InputError

RELEASED = Path(__file__).parents[2] / "fixtures" / "release-1" / "results" / "finished"


@pytest.fixture
def released(tmp_path):
    return Path(shutil.copytree(RELEASED, tmp_path / "study"))


def real_page(folder):
    figures = {file.stem: file for file in folder.glob("figures/*.png")}
    results = read_results(folder)
    write_page(results, build_all_tables(results), folder / "report.html", figures)
    return (folder / "report.html").read_text("utf-8")


def page(folder):
    with mock.patch("pacssl.report.results.verify", made_up_records(read_results(folder))):
        return real_page(folder)


def words(folder):
    return " ".join(summarise_study(folder).split())


def test_the_page_holds_claims_ledgers_and_tables(released):
    text = html.unescape(real_page(released))
    for path in released.glob("runs/*/certificates/*.json"):
        record = json.loads(path.read_bytes())
        for part in (record["claim"], record["assumptions"][0], record["ledger"][0]["purpose"]):
            assert part in text
    assert 'id="a6"' in text


def test_the_first_release_has_no_test_value_for_the_priors_mean(released):
    assert "Pretext loss 2.5783 – 6.6250 1.2871" in words(released)
    assert "at most 6.49% of new images wrong." in words(released)


def test_the_page_refuses_a_record_that_does_not_verify(released):
    (path,) = released.glob("runs/*/certificates/holdout.top1_error.json")
    path.write_text(path.read_text().replace('"n": 48', '"n": 480'))
    with pytest.raises(InputError, match="does not verify"):
        real_page(released)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("results.csv", "holdout.loss,2.5", "holdout.loss,1.5"),
        ("study.json", '"delta": 0.04', '"delta": 0.01'),
    ],
)
def test_the_page_refuses_results_that_disagree_with_the_records(released, name, old, new):
    (released / name).write_text((released / name).read_text().replace(old, new))
    with pytest.raises(InputError, match="disagree"):
        real_page(released)


def test_the_page_refuses_another_quantitys_record_with_the_same_bound(released):
    (path,) = released.glob("runs/*/certificates/holdout.top1_error.json")
    shutil.copy(path.with_stem("holdout.top1_error_projection"), path)
    with pytest.raises(InputError):
        real_page(released)


def test_the_page_opens_with_findings_and_figures_and_needs_no_other_file(tmp_path):
    (tmp_path / "figures").mkdir()
    for name, caption in {"bounds": "A caption <b>.", "labels": "Another.", "empty": ""}.items():
        description = PngInfo()
        description.add_text("Description", caption)
        Image.new("L", (1, 1)).save(tmp_path / f"figures/{name}.png", pnginfo=description)
    text = page(write_study(tmp_path, paper_grid()))
    links = re.findall(r'(?:src|href)="([^"]*)"', text)
    assert len(links) == 2 and all(link.startswith("data:image/png") for link in links)
    assert "<figcaption>A caption &lt;b&gt;.</figcaption>" in text
    assert (
        text.index("Findings") < text.rindex("<img") < text.index("<details") < text.index("<table")
    )


def test_a_refuting_test_error_comes_before_any_bound(tmp_path):
    write_study(tmp_path, [run(values={"test.holdout.top1_error": 0.2071})])
    notes = " ".join(build_all_tables(read_results(tmp_path))[0].notes)
    for text in (words(tmp_path), page(tmp_path)):
        assert text.index("refute") < text.index("20.71%") < text.index("at most")
    assert "refute 1 bound" in notes


def test_users_text_stays_text_on_the_page_and_the_terminal(tmp_path):
    hostile = AWKWARD + "\x1b[2J"
    data = {
        "warnings": [hostile],
        "population": {"unit": "group", "grouped_by": hostile},
        "joined": [{"names": [hostile], "thumbnails": ['"><b>']}],
    }
    runs = [run(loss_title=hostile, parameters={hostile: hostile})]
    write_study(tmp_path, runs, title=hostile, classes=[AWKWARD], name=AWKWARD, data=data)
    text = page(tmp_path)
    assert "<b>" not in text
    assert AWKWARD in html.unescape(text)
    assert "\x1b" not in summarise_study(tmp_path)


def test_warnings_come_before_any_bound_and_copies_are_shown(tmp_path):
    data = {
        "warnings": ["Rows share a patient; pass --group patient."],
        "joined": [{"names": ["a.png", "a copy.jpg"], "thumbnails": ["QQ==", "Qg=="]}],
    }
    write_study(tmp_path, [run()], data=data, warnings=["A rehearsal saw these images."])
    for text in (words(tmp_path), page(tmp_path)):
        assert text.index("--group patient") < text.index("rehearsal saw") < text.index("at most")
    assert 'base64,Qg=="><figcaption>a copy.jpg' in page(tmp_path)
    assert "--group patient" in " ".join(build_all_tables(read_results(tmp_path))[0].notes)


@pytest.mark.parametrize("runs", [[], [run(status="stale")], sweep_grid([0])])
def test_a_study_without_certificates_promises_nothing(tmp_path, runs):
    assert "96%" not in page(write_study(tmp_path, runs)) + summarise_study(tmp_path)


def test_one_run_leads_with_the_fixed_network_and_its_own_test_value(tmp_path):
    write_study(tmp_path, [run(values={"holdout.top1_error": 0.09341})])
    for text in (words(tmp_path), page(tmp_path)):
        assert "at most 9.35% of new images wrong (test split: 6.00%)" in text
        assert "at least 96% (δ = 0.04, per claim)" in text
        assert "n = 1,000 images" in text
    assert "Top-1 error, no head (%) 9.35 6.00 13.00 8.00 14.01 7.00" in words(tmp_path)
    assert len(summarise_study(tmp_path).splitlines()) <= 26


def test_a_failed_least_squares_fit_does_not_read_as_a_broken_guarantee(tmp_path):
    write_study(tmp_path, [run(values={"certified.squared_loss": 1, "test_squared_loss": 7.0163})])
    assert "7.0163" not in summarise_study(tmp_path) + page(tmp_path)


def test_the_fixed_networks_need_no_average(tmp_path):
    write_study(tmp_path, [without_average(run())])
    assert "Pretext loss 0.8300 0.8000 0.8700 0.8200 – Contrastive" in words(tmp_path)
    assert "drawn.loss" in page(tmp_path)
