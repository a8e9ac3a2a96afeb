"""Each stage's fingerprint covers the code that decides its numbers, and no more."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest
from miniature import CONFIG, run_in_process, write_images

from pacssl.stages import running
from pacssl.store import fingerprints
from pacssl.store.fingerprints import (
    PACKAGE,
    fingerprint_custom_module,
    fingerprint_frozen_encoding,
    fingerprint_stage,
    import_closure,
)
from pacssl.store.layout import FUNCTIONS, STAGES, stage_of
from pacssl.store.records import RequiredCode

# The files that a job may run although they are not in its fingerprint.
INPUT_OUTPUT = {
    "runtime/devices.py",
    "stages/running.py",
    "store/behaviour.py",
    "store/definitions.py",
    "store/fingerprints.py",
    "store/kept.py",
    "store/layout.py",
    "store/live_curve.py",
    "store/migration.py",
    "store/records.py",
    "store/sketches.py",
    "store/tensor_files.py",
    "utils/arrays.py",
    "utils/errors.py",
    "utils/output_files.py",
    "utils/progress.py",
    "utils/storage.py",
    "utils/text.py",
}
CHECK = "check_finite"  # from `evaluation`; it raises an error or does nothing

LIST_IMPORTS = """
import importlib, sys
for stage in sys.argv[1:]:
    importlib.import_module(f"pacssl.stages.{stage}")
    names = [name for name in sys.modules if name.startswith("pacssl")]
    print(*(sys.modules.pop(name).__file__ for name in names), sep="\\t")
"""


def files_in(stage):
    return set(fingerprint_stage(stage, FUNCTIONS[stage], {}))


def stages_with(file):
    assert (PACKAGE / file).is_file()
    return {stage for stage in STAGES if file in files_in(stage)}


def packages_of(files):
    return {file.partition("/")[0] for file in files}


def test_every_package_and_module_that_the_rule_names_exists():
    names = {*fingerprints.PLUMBING, fingerprints.PREPARED_DATA, fingerprints.FROZEN_ENCODING}
    names |= {name for stage in STAGES for name in fingerprints.ignored_packages(stage)}
    names.add(fingerprints.OBJECTIVES)
    paths = (PACKAGE.joinpath(*name.split(".")) for name in sorted(names))
    missing = [p for p in paths if not (p.with_suffix(".py").exists() or any(p.glob("*.py")))]
    assert not missing


def test_imports_are_followed_as_python_follows_them():
    stages = ["preparation", "reporting"]
    lines = subprocess.check_output([sys.executable, "-c", LIST_IMPORTS, *stages], text=True)
    for stage, line in zip(stages, lines.splitlines(), strict=True):
        loaded = {Path(file) for file in line.split("\t") if not file.endswith("__init__.py")}
        module = PACKAGE / "stages" / f"{stage}.py"
        assert loaded and loaded <= import_closure([module], lambda _: [PACKAGE.parent]), stage


def test_all_code_that_a_stage_runs_is_in_its_fingerprint_or_only_reads_and_writes(
    tmp_path, monkeypatch
):
    def traced(function, record, *arguments, run_stage=running.run_stage):
        def note(frame, *_):
            code = frame.f_code
            if code.co_flags & inspect.CO_NEWLOCALS and code.co_qualname.split(".")[0] != CHECK:
                called.add(code.co_filename)

        called, before = set(), sys.gettrace()
        running.import_stage_function(function)
        sys.settrace(note)
        try:
            run_stage(function, record, *arguments)
        finally:
            sys.settrace(before)
        paths = {Path(file) for file in called if file.startswith(str(PACKAGE))}
        ran[function] = {path.relative_to(PACKAGE).as_posix() for path in paths}
        counted = fingerprint_stage(stage_of(record), function, {})
        if "pacssl.training.objectives:classic" in counted:  # a posterior's objective has its name
            counted = {*counted, "training/objectives.py"}
        missed[function] = ran[function] - set(counted) - INPUT_OUTPUT

    ran, missed = {}, {}
    monkeypatch.setattr(running, "run_stage", traced)
    write_images(tmp_path / "stripes.npz", 150)
    small = CONFIG | {"batch_size": 10, "prior": {"epochs": 1}, "measure": {"passes": 1}}
    run_in_process(tmp_path, small, "results")
    del small["loss"]
    frozen = {"study": "frozen", "encoder": {"name": "torch.nn:Flatten", "frozen": True}}
    run_in_process(tmp_path, small | frozen, "certificate")
    assert not {function: files for function, files in missed.items() if files}
    assert {"train_prior", "measure_posterior", "encode_images", "score_images"} < set(ran)
    assert "bounds/inequalities.py" in ran["certify_run"]
    encoding = {file for file in ran["encode_images"] if file.startswith(("models", "runtime"))}
    assert encoding and encoding - INPUT_OUTPUT <= set(fingerprint_frozen_encoding({}))


def test_subpackages_have_no_code_that_fingerprints_would_miss():
    assert not any(path.read_text() for path in PACKAGE.glob("*/**/__init__.py"))


@pytest.mark.parametrize("stage", ["prior", "posterior"])
def test_training_depends_on_its_code_and_on_no_bound_or_figure(stage):
    files = files_in(stage)
    assert packages_of(files).isdisjoint({"bounds", "evaluation", "report", "study", "cli"})
    packages = ("losses", "augment", "training")
    paths = (path for package in packages for path in PACKAGE.glob(f"{package}/[a-z]*.py"))
    missing = {path.relative_to(PACKAGE).as_posix() for path in paths} - files
    unused = {"augment/views.py", "augment/finetune_steps.py", "training/supervised.py"}
    unused.add("training/halving.py")
    assert missing == (unused if stage == "prior" else {*unused, "training/objectives.py"})
    assert {"models/encoder_settings.py", "data/store.py", "stages/training.py"} <= files


def test_fine_tuning_depends_on_which_units_validate_and_on_no_bound_or_figure():
    files = files_in("finetune")
    assert {"evaluation/sample.py", "training/loop.py", "training/supervised.py"} <= files
    assert packages_of(files).isdisjoint({"bounds", "report", "study", "cli"})


def test_a_frozen_encoders_features_depend_on_the_model_and_on_no_probe_or_bound():
    packages = packages_of(fingerprint_frozen_encoding({"name": "resnet18"}))
    assert {"models", "runtime"} < packages
    assert packages.isdisjoint({"bounds", "classifier", "evaluation", "report"})


def test_readers_bounds_and_figures_count_only_for_the_stages_that_run_them():
    assert stages_with("data/decoding.py") == {"data"}
    assert stages_with("report/figures/dot_plots.py") <= {"figure", "ratio_sweep", "report"}
    after_measuring = {stage for stage in STAGES if not STAGES[stage].costly} - {"data"}
    assert {"certificate"} <= stages_with("bounds/inequalities.py") <= after_measuring
    assert {"drawn", "measure"} <= stages_with("evaluation/measuring.py")
    assert "certificate" in stages_with("losses/simclr.py")


STAGE_FILE = f"""
from {PACKAGE.name}.first import one
from {PACKAGE.name}.second import two, spare
LIMIT = 1

def helper():
    return one()

def run_first(out):
    return helper() * LIMIT

def run_second(out):
    from {PACKAGE.name}.third import three
    return two() + three()
"""


@pytest.mark.parametrize(
    ("file", "old", "new", "stale"),
    [
        ("stages/both.py", "return one()", "return -one()", {"run_first"}),
        ("stages/both.py", "two() +", "two() -", {"run_second"}),
        ("stages/both.py", "import one", "import other as one", {"run_first"}),
        ("stages/both.py", "LIMIT = 1", "LIMIT = 2", {"run_first"}),
        ("stages/both.py", ", spare", "", set()),
        ("first.py", "1", "2", {"run_first"}),
        ("third.py", "1", "2", {"run_second"}),
    ],
)
def test_stages_that_share_a_file_go_stale_apart(tmp_path, monkeypatch, file, old, new, stale):
    def fingerprints_in(package, edit):
        files = dict.fromkeys(["first.py", "second.py", "third.py"], "x = 1")
        files["stages/both.py"] = STAGE_FILE
        (package / "stages").mkdir(parents=True)
        for name, text in files.items():
            (package / name).write_text(text.replace(old, new) if edit and name == file else text)
        monkeypatch.setattr(fingerprints, "PACKAGE", package)
        fingerprints.find_stage_function.cache_clear()
        fingerprints._fingerprint_function.cache_clear()
        return {name: fingerprint_stage("probe", name, {}) for name in ("run_first", "run_second")}

    before = fingerprints_in(tmp_path / "before" / "pacssl", edit=False)
    after = fingerprints_in(tmp_path / "after" / "pacssl", edit=True)
    assert {name for name in before if before[name] != after[name]} == stale


@pytest.mark.parametrize(
    ("old", "new", "stale"),
    [
        ('"quadratic"]', '"quadratic", "new"]\ndef new(risk, kl, n):\n    return risk', set()),
        ("+ 1e-12", "+ 1e-10", {"bernstein"}),
        ("(complexity / (2 * n))", "(complexity / n)", {"prior", "classic"}),
        ("_DELTA = 0.04", "_DELTA = 0.05", {"prior", "classic", "bernstein"}),
    ],
)
def test_a_built_in_objective_counts_only_where_it_trains(monkeypatch, old, new, stale):
    def fingerprints_with(source):
        def read(path):
            return source.encode() if path == file else read_once(path)

        with monkeypatch.context() as patch:
            patch.setattr(fingerprints, "_read_once", read)
            for name in ("_read_definition", "_fingerprint_objective"):  # without their caches
                patch.setattr(fingerprints, name, getattr(fingerprints, name).__wrapped__)
            found = {"prior": fingerprint_stage("prior", "train_prior", {})}
            for name in ("classic", "bernstein"):
                settings = {"recipe": {"posterior": {"objective": name}}}
                found[name] = fingerprint_stage("posterior", "train_posterior", settings)
        return found

    file, read_once = PACKAGE / "training" / "objectives.py", fingerprints._read_once
    text = file.read_text()
    assert stages_with("training/objectives.py") == {"prior"} and old in text
    before, after = fingerprints_with(text), fingerprints_with(text.replace(old, new))
    assert {name for name in before if before[name] != after[name]} == stale
    for name in stale:  # `keep_weights` accepts the prior, and no posterior of the old objective
        kept = not RequiredCode(after[name], keep_weights=True).differences(before[name])
        assert kept == (name == "prior")


def test_after_a_snapshot_an_edit_does_not_pass_for_the_code_that_runs(tmp_path, monkeypatch):
    def fingerprint_in(package, edit):
        (package / "stages").mkdir(parents=True)
        (package / "stages" / "both.py").write_text(STAGE_FILE)
        (package / "first.py").write_text("x = 1")
        monkeypatch.setattr(fingerprints, "PACKAGE", package)
        fingerprints.snapshot_library()
        (package / "first.py").write_text(edit)
        fingerprints.find_stage_function.cache_clear()
        fingerprints._fingerprint_function.cache_clear()
        return fingerprint_stage("probe", "run_first", {})

    unedited = fingerprint_in(tmp_path / "unedited" / "pacssl", "x = 1")
    assert "first.py" in unedited
    assert fingerprint_in(tmp_path / "edited" / "pacssl", "x = 2") == unedited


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


def test_a_cached_fingerprint_serves_only_the_same_source_and_data(tmp_path, monkeypatch):
    def read(source):
        (tmp_path / "m.py").write_text(source)
        fingerprints._read_once.cache_clear()
        return fingerprints._read_module.__wrapped__(tmp_path / "m.py")

    monkeypatch.setattr(fingerprints, "PACKAGE", tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    first = read("import x")
    (file,) = tmp_path.glob("cache/pacssl/fingerprints/*")
    assert read("import x") == first != read("import y")
    file.write_text(file.read_text().replace(first.fingerprint, "damaged"))
    assert read("import x") == first
    found = {read("T = 'page.html'").fingerprint}
    for text in ("a", "b"):
        (tmp_path / "page.html").write_text(text)
        found.add(read("T = 'page.html'").fingerprint)
    assert len(found) == 3
