"""A user's objectives and bounds: what they get, what is refused, and what an edit reruns."""

import importlib
import shutil
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from core_support import blocks
from miniature import CONFIG, numbers, run_in_process, watch_training, write_images

from pacssl import InputError, load
from pacssl.cli.main import main
from pacssl.report.results import read_results
from pacssl.stages.running import run_tasks
from pacssl.store import fingerprints
from pacssl.store.records import checkpoint_key
from pacssl.study.study import Study

SMALL = CONFIG | {"prior": {"epochs": 1}, "measure": {"passes": 1, "test_passes": 1}}
IDEA = SMALL | {
    "loss": "idea:Quartic",
    "posterior": {"objective": ["classic", "idea.py:tempered"]},
    "certificate": {"bounds": ["idea:hoeffding", "papers:corollary_5"]},
}
IDEA_FILE = blocks("research.md#The idea, in one file", "python")[0]
PAPERS_FILE = blocks("research.md#A bound", "python")[0]


def write(name, text):
    """Write a user's file, and forget the old one as a new process would."""
    Path(f"{name}.py").write_text(text)
    sys.modules.pop(name, None)
    importlib.invalidate_caches()
    for cached in (fingerprints._read_once, fingerprints._read_definition):
        cached.cache_clear()


def edit(old, new):
    text = Path("idea.py").read_text()
    assert old in text
    write("idea", text.replace(old, new))


def stale(config=IDEA):
    """The number of jobs of each stage whose own code or settings have changed."""
    return Counter(task.stage for task in Study(config).wanted() if task.run and task.changes)


def contents(pattern):
    return {path: path.read_bytes() for path in Path("results").rglob(pattern)}


@pytest.fixture(autouse=True)
def project(folder, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write_images("stripes.npz", 200)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        patch.setattr(sys, "dont_write_bytecode", True)
        write_images("stripes.npz", 200)
        write("idea", IDEA_FILE)
        write("papers", PAPERS_FILE)
        run_in_process(folder, IDEA)
    del sys.modules["idea"], sys.modules["papers"]
    return folder


@pytest.fixture
def study(finished, folder):
    shutil.copytree(finished, folder, dirs_exist_ok=True)
    return folder / "results" / "mini"


def test_the_papers_bounds_as_a_user_writes_them_give_the_published_numbers(study):
    for run in read_results(study).study.runs:
        assert run.values["own.corollary_5"] == pytest.approx(run.values["published.mcdiarmid"])
        empirical, kl, n = (run.values[name] for name in ("empirical_loss", "kl", "n"))
        slack = 14 * np.sqrt((kl + np.log(np.sqrt(2 * n) / 0.04)) / n)
        assert run.values["own.hoeffding"] == pytest.approx(empirical + slack)
    bounds = {"bounds": ["papers:corollary_5", "papers:classic"], "delta": 0.01}
    found = numbers(run_in_process(Path(), SMALL | {"study": "built-in", "certificate": bounds}))
    assert found["own.corollary_5"] == pytest.approx(found["published.mcdiarmid"], rel=1e-12)
    assert found["own.classic"] == pytest.approx(found["published.classic"], rel=1e-12)


def test_a_users_copy_of_a_built_in_objective_trains_the_same_posterior():
    write(
        "mine",
        "import math, torch\nfrom pacssl.training import objectives\n"
        "def classic(r, kl, n):\n"
        "    return r + torch.sqrt((kl + math.log(math.sqrt(n) / 0.04)) / (2 * n))\n"
        "def bernstein(r, kl, n, n_bound, loss, pairs, **others):\n"
        "    return objectives.bernstein(r, kl, n_bound, loss=loss, pairs=pairs)\n",
    )
    names = ["classic", "mine:classic", "bernstein", "mine:bernstein"]
    config = SMALL | {"posterior": {"objective": names}}
    run_in_process(Path(), config, "posterior", skip=("pilot", "holdout"))
    plan = Study(config | {"datasets": ["mnist"]})
    assert len({run.cell for run in plan.runs}) == 4 and {run.candidates for run in plan.runs} == {
        1
    }
    tasks = [task for task in Study(config).tasks.values() if task.stage == "posterior"]
    weights = [task.stored.content["weights"] for task in tasks]
    assert weights[0] == weights[1] != weights[2] == weights[3]
    assert len({task.inputs["prior"] for task in tasks}) == 1


def test_objectives_are_no_candidates_of_an_adapted_encoder():
    Path("start.safetensors").touch()
    encoder = {"name": "timm/resnet18", "weights": "start.safetensors", "frozen": False}
    posterior = {"objective": ["classic", "quadratic"], "epochs": [1, 2]}
    data = CONFIG["datasets"][0] | {"unseen": True}
    runs = Study(SMALL | {"encoder": encoder, "posterior": posterior, "datasets": [data]}).runs
    assert all(run.recipe.encoder.pretrained for run in runs)
    assert list(Counter(run.cell for run in runs).values()) == [2, 2]


def test_equivalent_losses_share_a_prior_but_no_posterior_of_a_users_objective():
    write("mine", "def unscaled(risk, kl, n, loss):\n    return risk * loss.beta + kl / n")
    loss = {"beta": [0.5, 1], "ratio": "sl"}
    plan = Study(SMALL | {"loss": loss, "posterior": {"objective": ["classic", "mine:unscaled"]}})
    rules = Counter(task.rule for task in plan.wanted() if task.stage in ("prior", "posterior"))
    assert rules == {"prior": 1, "twin_prior": 1, "posterior": 3, "twin_posterior": 1}


@pytest.mark.parametrize("keep_weights", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("n // 2", "n // 3", {"own_bounds": 2}),
        ("TEMPERATURE = 0.1", "TEMPERATURE = 0.2", {"posterior": 1}),
        ("(2 * n))\n", "(2 * n)).clamp(max=1e9)\n", {"posterior": 1}),  # no fixed input shows it
        ("import pacssl\n", "import pacssl, json\ndef new():\n    return json\n", {}),
    ],
)
def test_an_edit_makes_just_what_it_feeds_stale(study, keep_weights, old, new, expected):
    edit(old, new)
    assert stale(IDEA | {"keep_weights": keep_weights}) == expected


def test_a_changed_file_of_numbers_is_noticed_where_it_is_read(study):
    reads = "float(open('{}.txt').read())"
    edit("TEMPERATURE = 0.1", f"TEMPERATURE = {reads.format('posterior')}")
    edit("n // 2", f"n // {reads.format('own_bounds')}")
    for stage in ("posterior", "own_bounds"):
        Path(f"{stage}.txt").write_text("2")
    run_in_process(Path(), IDEA, "own_bounds")
    for stage in ("posterior", "own_bounds"):
        Path(f"{stage}.txt").write_text("3")
        edit("import math", "import math")
        assert set(stale()) == {stage}
        Path(f"{stage}.txt").write_text("2")


def test_only_keep_weights_all_accepts_an_edit_and_it_says_so(study, monkeypatch):
    def resumes(keep_weights):
        (task,) = (
            task
            for task in Study(IDEA | {"keep_weights": keep_weights}).tasks.values()
            if task.stage == "posterior" and task.behaviours.keys() > {loss_behaviour}
        )
        inputs = {label: source.stored for label, source in task.inputs.items()}
        code = task.stored.provenance.code | {"training/trainer.py": "before an upgrade"}
        return task.resumes(checkpoint_key("posterior", task.settings, code, inputs))

    loss_behaviour, trained = "the tensors or output of idea:Quartic", watch_training(monkeypatch)
    assert [resumes(keep) for keep in (False, True, "all")] == [False, True, True]
    edit("TEMPERATURE = 0.1", "TEMPERATURE = 100")
    assert [resumes(keep) for keep in (True, "all")] == [False, True]
    (notice,) = Study(IDEA | {"keep_weights": "all"}).changes()
    assert "trained with another version of idea:tempered" in notice
    run_in_process(Path(), IDEA | {"keep_weights": True}, "posterior")
    assert trained == ["posterior"]
    edit("weight * pairs.gram.pow(4)", "weight * pairs.gram.square().square()")
    assert stale(IDEA | {"keep_weights": True})["prior"] == 1


def test_a_bound_changes_no_certificate_and_is_never_imported_with_them(study):
    certificates, attempts = contents("certificates/*"), contents(".tries/*")
    assert attempts and not any(b"hoeffding" in text for text in certificates.values())
    keys, before = {Study(IDEA)._attempt_key}, read_results(study).study.runs[0].values
    edit("n // 2", "n // 3")
    run_in_process(Path(), IDEA)
    assert read_results(study).study.runs[0].values["own.hoeffding"] > before["own.hoeffding"]
    keys |= {Study(config)._attempt_key for config in (IDEA, IDEA | {"certificate": None})}
    assert len(keys) == 1
    assert (contents("certificates/*"), contents(".tries/*")) == (certificates, attempts)

    plan = Study(IDEA)
    tables = [task for task in plan.wanted() if task.stage == "table" and not task.up_to_date]
    for name in ("idea", "papers"):
        del sys.modules[name]
        Path(f"{name}.py").unlink()
    run_tasks(plan, tables)
    assert main(["verify", str(study)]) == 0
    for run in plan.runs:
        assert load(study / "runs" / run.name, "drawn").embed(np.zeros((1, 12, 12), "u1")).any()


@pytest.mark.parametrize("failure", ["1 / 0", "math.nan", "math.inf", "exit()"])
def test_a_bound_that_fails_on_the_real_numbers_loses_nothing(study, failure):
    certificates = contents("certificates/*")
    edit("pairs = n // 2", f"if n < 1000:\n        return {failure}\n    pairs = n // 2")
    run_in_process(Path(), IDEA)
    results = read_results(study).study
    assert contents("certificates/*") == certificates
    for run, warning in zip(results.runs, results.warnings, strict=True):
        assert {"own.corollary_5", "certified.loss"} <= run.values.keys()
        assert "own.hoeffding" not in run.values
        assert f"{run.name} has no own.hoeffding. The bound idea:hoeffding" in warning


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("g = 1", "Cannot import mine:f: AttributeError"),
        ("def f(:", "Cannot import mine:f: SyntaxError"),
        ("f = 1", "must be a function of .risk, kl, n.*not a callable"),
        ("f = lambda risk, kl: risk", "must be a function of .*too many"),
        ("f = lambda kl, risk, n: risk", "`kl` in the place of `risk`"),
        ("f = lambda risk, kl, n, *, delta: risk", "eta, n_bound, loss, pairs by keyword.*'delta'"),
        ("f = lambda risk, kl, n: risk / n.real.x", "raised AttributeError.*given risk = 0.1"),
        ("f = lambda risk, kl, n: 1.0", "a tensor with one number, and returned 1.0"),
        ("f = lambda risk, kl, n, pairs: pairs.positive", r"returned one of shape \[20\]"),
        ("f = lambda risk, kl, n: risk.detach()", "not differentiable in any"),
        ("f = lambda risk, kl, n: risk + math.sqrt(kl.item())", "not differentiable in `kl`"),
        ("f = lambda risk, kl, n: risk.item() + kl", "not differentiable in `risk`"),
        ("f = lambda risk, kl, n: (-risk).sqrt()", "value of the objective mine:f is nan"),
        ("f = lambda risk, kl, n: risk + kl.sqrt()", "derivative by `kl` .* is inf, .* kl = 0 "),
        ("f = lambda risk, kl, n: risk * torch.rand(())", "two results for one input"),
    ],
)
def test_a_faulty_objective_is_refused_before_any_job(code, message):
    write("mine", f"import math, torch\n{code}")
    with pytest.raises(InputError, match=message):
        Study(SMALL | {"posterior": {"objective": "mine:f"}})
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("f = lambda empirical, kl, n, delta: 1.0", "a function of .empirical, kl, n, delta, loss"),
        ("f = lambda empirical, kl, n, delta, loss, m: 1.0", "missing .*'m'"),
        ("f = lambda empirical, n, kl, delta, loss: 1.0", "`n` in the place of `kl`"),
        ("f = lambda e, kl, n, delta, loss: loss.tau", "raised AttributeError"),
        *(
            (f"f = lambda *given: {value}", "must return a float")
            for value in ("None", "'1'", "True", "(-1) ** 0.5", "float('nan')", "(1.0, 2.0)")
        ),
    ],
)
def test_a_faulty_bound_is_refused_before_any_job(code, message):
    write("mine", code)
    with pytest.raises(InputError, match=message):
        Study(SMALL | {"certificate": {"bounds": "mine:f"}})


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"posterior": {"objective": "f"}}, "posterior.objective: use one of bernstein, classic"),
        ({"posterior": {"objective": "/mine.py:f"}}, "is not `file:name`"),
        ({"posterior": {"objective": "absent:f"}}, "Cannot import absent:f"),
        ({"posterior": {"objective": "mine:f", "eta": 0.5}}, "has no parameter `eta`"),
        ({"certificate": {"bounds": ["mine.g"]}}, "certificate.bounds: .* is not `file:name`"),
        ({"certificate": {"bounds": ["mine:g", "a/b.py:g"]}}, "and a.b:g would both be own.g"),
        ({"certificate": {"bounds": ["mine:g"]}, "measure": {"passes": 0}}, "no run measures"),
    ],
)
def test_a_faulty_config_is_refused(config, message):
    write("mine", "f = lambda risk, kl, n: risk\ng = lambda *given: 1")
    with pytest.raises(InputError, match=message):
        Study(SMALL | config)


def test_a_file_may_be_named_by_its_path():
    Path("ideas").mkdir()
    Path("ideas/first.py").write_text(IDEA_FILE)

    def posterior(file):
        config = {"loss": f"{file}:Quartic", "posterior": {"objective": f"{file}:tempered"}}
        return next(task for task in Study(SMALL | config).wanted() if task.stage == "posterior")

    for file in ("ideas.first", "./ideas/first.py"):
        task = posterior(file)
        assert task.run.recipe.posterior.objective == "ideas.first:tempered"
        assert {"ideas.first:Quartic", "ideas.first:tempered"} < task.code.fingerprints.keys()
    del sys.modules["ideas"]
