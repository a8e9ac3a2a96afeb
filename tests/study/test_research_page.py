"""The code and the config of docs/research.md give the table that the page describes."""

import re
from collections import Counter
from pathlib import Path

from core_support import blocks
from miniature import CONFIG, run_in_process, watch_training, write_images

from pacssl.config.loading import parse_config
from pacssl.report.results import read_results, selected_cells

TINY = {key: CONFIG[key] for key in ("batch_size", "encoder", "sigma")} | {
    "datasets": [{"name": "mnist", "path": "stripes.npz"}],
    "prior": {"epochs": 1},
    "probe": {"epochs": 1},
    "measure": {"passes": 1, "fixed_passes": 1, "test_passes": 1},
}


def test_an_idea_becomes_a_table_over_three_seeds(folder, monkeypatch):
    code = blocks("research.md#The idea, in one file", "python")[0]
    config = blocks("research.md#The study", "yaml")[0]
    latex = blocks("research.md#The table", "latex")[0]
    Path("idea.py").write_text(code)
    write_images("stripes.npz", 120)
    trained = watch_training(monkeypatch)
    study = run_in_process(folder, parse_config(config, "the page") | TINY, "table")

    assert Counter(trained) == {"prior": 6, "posterior": 12}
    cells = selected_cells(read_results(study).study.runs)
    assert [len(set(cell.values("own.hoeffding"))) for cell in cells] == [3] * 4
    assert len({tuple(cell.values("kl")) for cell in cells}) == 4
    _, table = (Path(name).read_text() for name in re.findall(r"\\input{(.*?)}", latex))
    assert all(word in table for word in ("quartic", "VICReg", "tempered", "classic"))
    rows = [line for line in table.splitlines() if "hoeffding" in line]
    assert sum(row.count(r"\pm") for row in rows) == 4
