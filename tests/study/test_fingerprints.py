"""Each stage's fingerprint covers what Python really imports for it, and no more."""

import subprocess
import sys
from pathlib import Path

import pytest
from miniature import ROOT

from pacssl.study.fingerprint import SOURCE_ROOT, code_fingerprint, import_closure

SCRIPTS = sorted((ROOT / "workflow" / "scripts").glob("*.py"))
LIST_IMPORTS = """
import runpy, sys
for script in sys.argv[1:]:
    runpy.run_path(script)
    names = [name for name in sys.modules if name.startswith("pacssl")]
    print(*(sys.modules.pop(name).__file__ for name in names), sep="\\t")
"""


def covered(script):
    return import_closure(script, SOURCE_ROOT, "pacssl")


def test_fingerprints_cover_every_module_that_a_stage_loads():
    lines = subprocess.check_output([sys.executable, "-c", LIST_IMPORTS, *SCRIPTS], text=True)
    for script, line in zip(SCRIPTS, lines.splitlines(), strict=True):
        loaded = {Path(file) for file in line.split("\t") if not file.endswith("__init__.py")}
        assert loaded and loaded <= covered(script), script.name


def test_subpackages_have_no_code_that_fingerprints_would_miss():
    assert not any(path.read_text() for path in SOURCE_ROOT.glob("pacssl/*/**/__init__.py"))


@pytest.mark.parametrize("stage", ["prior", "posterior"])
def test_training_depends_on_no_bound_measurement_or_figure(stage):
    packages = {path.parent.name for path in covered(ROOT / "workflow" / "scripts" / f"{stage}.py")}
    assert "training" in packages and not packages & {"bounds", "evaluation", "report", "cli"}


def test_only_code_and_named_data_files_count(tmp_path):
    def fingerprint(name, code, page="<p>"):
        (folder := tmp_path / name).mkdir()
        (folder / "page.html").write_text(page)
        (folder / "script.py").write_text(code)
        return code_fingerprint(folder / "script.py")

    plain = fingerprint("plain", 'x = ["page.html", 0]')
    assert plain == fingerprint("styled", '"""Doc."""\nx = [\n    \'page.html\', 0,  # why\n]\n')
    assert plain != fingerprint("code", 'x = ["page.html", False]')
    assert plain != fingerprint("page", 'x = ["page.html", 0]', page="<div>")
