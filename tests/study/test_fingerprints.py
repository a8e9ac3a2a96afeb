"""Each stage's fingerprint covers the code that decides its numbers, and no more."""

import importlib
import inspect
import subprocess
import sys
from pathlib import Path

import pytest
from miniature import CONFIG, run_in_process, write_images

from pacssl.stages import running as in_process
from pacssl.store.fingerprints import PACKAGE, fingerprint_custom_module, import_closure, stage_code
from pacssl.store.layout import FUNCTIONS

STAGES = sorted(FUNCTIONS.keys() - {"twin"})

INPUT_OUTPUT = {
    f"{name}.py"
    for names in (
        "utils/storage utils/progress utils/locks utils/written stages/running store/sketches",
        "runtime/cards runtime/checkpoint store/behaviour store/code store/kept store/layout",
        "store/legacy/records store/records store/resuming store/written",
    )
    for name in names.split()
}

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
    stages = ["preparation", "reporting"]
    lines = subprocess.check_output([sys.executable, "-c", LIST_IMPORTS, *stages], text=True)
    for stage, line in zip(stages, lines.splitlines(), strict=True):
        loaded = {Path(file) for file in line.split("\t") if not file.endswith("__init__.py")}
        script = PACKAGE / "stages" / f"{stage}.py"
        assert loaded and loaded <= import_closure([script], lambda _: [PACKAGE.parent]), stage


def test_all_code_that_a_stage_runs_is_in_its_fingerprint_or_only_reads_and_writes(
    tmp_path, monkeypatch
):
    def traced(module, *arguments):
        def note(frame, *_):
            if frame.f_code.co_name != "<module>" and frame.f_code.co_flags & inspect.CO_NEWLOCALS:
                called.add(frame.f_code.co_filename)

        called, counted, before = set(), stage_code(module, {}), sys.gettrace()
        importlib.import_module(f"pacssl.stages.{FUNCTIONS[module][0]}")
        sys.settrace(note)
        try:
            run_stage(module, *arguments)
        finally:
            sys.settrace(before)
        own = {Path(file) for file in called if file.startswith(str(PACKAGE))}
        ran[module] = {file.relative_to(PACKAGE).as_posix() for file in own}
        assert ran[module] - set(counted) <= INPUT_OUTPUT, module

    ran, run_stage = {}, in_process.run_stage
    monkeypatch.setattr(in_process, "run_stage", traced)
    write_images(tmp_path / "stripes.npz", 150)
    small = CONFIG | {"batch_size": 10, "prior": {"epochs": 1}, "measure": {"passes": 1}}
    run_in_process(tmp_path, small, "results")
    del small["loss"]
    frozen = {"study": "frozen", "encoder": {"name": "torch.nn:Flatten", "frozen": True}}
    run_in_process(tmp_path, small | frozen, "holdout")
    assert {"prior", "measure", "encode", "score"} < set(ran)
    assert "store/contents.py" in ran["certificate"]


def test_subpackages_have_no_code_that_fingerprints_would_miss():
    assert not any(path.read_text() for path in PACKAGE.glob("*/**/__init__.py"))


@pytest.mark.parametrize("stage", ["prior", "posterior"])
def test_training_depends_on_its_settings_code_and_on_no_bound_or_figure(stage):
    assert packages(stage).isdisjoint({"bounds", "evaluation", "report", "study", "cli"})
    every = {
        p.relative_to(PACKAGE).as_posix()
        for n in ("losses", "augment", "training")
        for p in PACKAGE.glob(f"{n}/[a-z]*.py")
    }
    every |= {"models/encoder_settings.py", "data/store.py", f"scripts/{stage}.py"}
    assert every <= set(stage_code(stage, {}))


def test_only_the_data_stage_depends_on_the_readers():
    assert [stage for stage in STAGES if "data/decode.py" in stage_code(stage, {})] == ["data"]
    assert "evaluation/meter.py" in stage_code(
        "drawn", {}
    ) and "certificates/certified.py" not in stage_code("measure", {})
    assert {"bounds/inequalities.py", "losses/simclr.py"} <= set(stage_code("certificate", {}))


def test_only_code_and_named_data_files_count(tmp_path, monkeypatch):
    def fingerprint(name, code, page="<p>"):
        (folder := tmp_path / name).mkdir()
        (folder / "page.html").write_text(page)
        (folder / "script.py").write_text(code)
        monkeypatch.syspath_prepend(folder)
        return fingerprint_custom_module("script")

    plain = fingerprint("plain", 'x = ["page.html", 0]\nraise E("no")')
    styled = '"""Doc."""\nx = [\n    \'page.html\', 0,  # why\n]\nraise E("reworded")'
    assert plain == fingerprint("styled", styled)
    assert plain != fingerprint("code", 'x = ["page.html", False]\nraise E("no")')
    assert plain != fingerprint("page", 'x = ["page.html", 0]\nraise E("no")', page="<div>")
