"""Each stage's fingerprint covers the code that decides its numbers, and no more."""

import subprocess
import sys
from pathlib import Path

import pytest

from pacssl.store.code import HOME, PACKAGE, import_closure, module_fingerprint, stage_code

STAGES = sorted(
    {path.stem for path in HOME.glob("workflow/scripts/*.py")}
    & {p.stem for p in PACKAGE.glob("stages/*.py")}
)

LIST_IMPORTS = """
import importlib, sys
for stage in sys.argv[1:]:
    importlib.import_module(f"pacssl.stages.{stage}")
    names = [name for name in sys.modules if name.startswith("pacssl")]
    print(*(sys.modules.pop(name).__file__ for name in names), sep="\\t")
"""


def packages(stage):
    return {module.partition("/")[0] for module in stage_code(stage, {})}


def test_imports_are_followed_as_python_follows_them():
    stages = ["data", "table"]
    lines = subprocess.check_output([sys.executable, "-c", LIST_IMPORTS, *stages], text=True)
    for stage, line in zip(stages, lines.splitlines(), strict=True):
        loaded = {Path(file) for file in line.split("\t") if not file.endswith("__init__.py")}
        script = PACKAGE / "stages" / f"{stage}.py"
        assert loaded and loaded <= import_closure([script], lambda _: [PACKAGE.parent]), stage


def test_subpackages_have_no_code_that_fingerprints_would_miss():
    assert not any(path.read_text() for path in PACKAGE.glob("*/**/__init__.py"))


@pytest.mark.parametrize("stage", ["prior", "posterior"])
def test_training_depends_on_its_settings_code_and_on_no_bound_or_figure(stage):
    assert packages(stage).isdisjoint({"bounds", "measure", "report", "papers", "study", "cli"})
    every = {p.relative_to(PACKAGE).as_posix() for p in PACKAGE.glob("[lat]*/[a-z]*.py")}
    every |= {"settings/architecture.py", "data/store.py", f"scripts/{stage}.py"}
    assert every <= set(stage_code(stage, {}))


def test_only_the_data_stage_depends_on_the_readers():
    assert [stage for stage in STAGES if "data/decode.py" in stage_code(stage, {})] == ["data"]
    assert "measure/meter.py" in stage_code(
        "drawn", {}
    ) and "bounds/certified.py" not in stage_code("measure", {})
    assert {"bounds/inequalities.py", "losses/simclr.py"} <= set(stage_code("certificate", {}))


def test_only_code_and_named_data_files_count(tmp_path, monkeypatch):
    def fingerprint(name, code, page="<p>"):
        (folder := tmp_path / name).mkdir()
        (folder / "page.html").write_text(page)
        (folder / "script.py").write_text(code)
        monkeypatch.syspath_prepend(folder)
        return module_fingerprint("script")

    plain = fingerprint("plain", 'x = ["page.html", 0]\nraise E("no")')
    styled = '"""Doc."""\nx = [\n    \'page.html\', 0,  # why\n]\nraise E("reworded")'
    assert plain == fingerprint("styled", styled)
    assert plain != fingerprint("code", 'x = ["page.html", False]\nraise E("no")')
    assert plain != fingerprint("page", 'x = ["page.html", 0]\nraise E("no")', page="<div>")
