import html
import re

import pytest
from report.synthetic import AWKWARD, certificate, paper_grid, run, sweep_grid, write_study

from pacssl.errors import InputError
from pacssl.report.page import write_page
from pacssl.report.summary import summary
from pacssl.storage import write_record


def page(folder):
    write_page(folder)
    return (folder / "report.html").read_text("utf-8")


def words(folder):
    return " ".join(summary(folder).split())


def test_the_page_holds_claims_ledgers_and_tables(tmp_path):
    text = page(write_study(tmp_path, [run()]))
    for part in ("about certified.loss", "about holdout.loss", "i.i.d.", "0.01: Monte Carlo"):
        assert part in text
    assert 'id="a4"' in text
    assert "<strong>1.0001</strong>" in text


@pytest.mark.parametrize(("alpha", "images"), [(1, 2), (None, 1)])
def test_the_page_embeds_its_figures_but_not_a_former_sweep(tmp_path, alpha, images):
    (tmp_path / "figures").mkdir()
    for name in ("bounds", "a1"):
        (tmp_path / f"figures/{name}.png").write_bytes(b"picture")
    links = re.findall(r'(?:src|href)="([^"]*)"', page(write_study(tmp_path, [run(alpha=alpha)])))
    assert sum(link.startswith("data:image/png") for link in links) == images
    assert all(link.startswith(("#", "data:")) for link in links)


def test_users_text_stays_text_on_the_page_and_the_terminal(tmp_path):
    write_study(tmp_path, [run()], title=AWKWARD + "\x1b[2J", classes=[AWKWARD], name=AWKWARD)
    text = page(tmp_path)
    assert "<b>" not in text
    assert AWKWARD in html.unescape(text)
    assert "\x1b" not in summary(tmp_path)


@pytest.mark.parametrize("change", [{"bound": 0.1}, {"delta": 0.05}])
def test_the_page_refuses_a_record_that_disagrees_with_the_results(tmp_path, change):
    write_study(tmp_path, [run(values={"certified.loss": 1.0})])
    path = next(tmp_path.glob("runs/*/certificates/certified.loss.json"))
    write_record(path, "certificate", certificate("certified.loss", 1.0) | change)
    with pytest.raises(InputError, match="disagree"):
        write_page(tmp_path)


@pytest.mark.parametrize("runs", [[], [run(status="stale")], sweep_grid([0])])
def test_a_study_without_certificates_promises_nothing(tmp_path, runs):
    assert "about certified" not in page(write_study(tmp_path, runs))
    assert "96%" not in summary(tmp_path)


def test_one_run_is_told_in_sentences(tmp_path):
    text = words(write_study(tmp_path, [run(collapsed=True)]))
    assert "at least 96% (δ = 0.04, per claim)" in text
    assert "at most 12.35% of images wrong" in text  # 12.341%, rounded up
    assert "collapsed" in text
    assert str(tmp_path / "tables") in text


def test_unlabelled_data_gets_no_word_on_classifiers(tmp_path):
    only = run() | {"values": {"certified.loss": 0.9, "test_loss": 0.8}}
    text = words(write_study(tmp_path, [only], classes=[], joint=True))
    assert "loss is at most 0.9000" in text
    assert "hold together" in text
    assert "classifier" not in text


def test_many_runs_are_listed_a_line_each(tmp_path):
    lines = summary(write_study(tmp_path, paper_grid() + sweep_grid())).splitlines()
    assert sum(line.startswith(("VICReg", "SCL", "BT", "SimCLR")) for line in lines) == 13
    assert max(len(line) for line in lines if str(tmp_path) not in line) <= 100
