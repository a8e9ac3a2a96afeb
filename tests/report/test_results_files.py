"""results.csv, curves.csv and study.json read back whole, or not at all."""

import pytest
from report.synthetic import run, write_study

from pacssl.report.figures.training_figure import draw_training
from pacssl.report.results import read_results
from pacssl.utils.errors import InputError


def test_names_stay_text_and_numbers_exact(tmp_path):
    value = 0.30000000000000004 / 7
    runs = [run(values={"NA": value}) | {"name": name} for name in ("NA", "007")]
    read_back = read_results(write_study(tmp_path, runs)).study.runs
    assert [one.values["NA"] for one in read_back] == [value, value]


def test_an_edited_number_reaches_no_table(tmp_path):
    path = write_study(tmp_path, [run()]) / "results.csv"
    path.write_bytes(path.read_bytes().replace(b"holdout.loss,0.83", b"holdout.loss,0.82"))
    with pytest.raises(InputError, match=r"results\.csv is damaged"):
        read_results(tmp_path)


@pytest.mark.parametrize("change", [{"files": {}}, {"delta": "small"}])
def test_an_incomplete_study_file_gets_a_plain_error(tmp_path, change):
    with pytest.raises(InputError, match="is damaged"):
        read_results(write_study(tmp_path, [run()], **change))


def test_edited_curves_reach_no_figure(tmp_path):
    path = write_study(tmp_path, [run()]) / "curves.csv"
    path.write_text(path.read_text().replace("2.8", "1.8"))
    with pytest.raises(InputError, match=r"curves\.csv is damaged"):
        draw_training(read_results(tmp_path))
