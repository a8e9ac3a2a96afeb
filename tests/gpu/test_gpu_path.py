"""Every stage and command on a GPU: in full on a real card, or scaled down on a simulated one."""

import json
import os
import subprocess
import sys
from contextlib import chdir, suppress
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest
import torch
from core_support import Killed
from miniature import ROOT, numbers, run_in_process
from PIL import Image

import pacssl
from benchmarks.cases import CASES
from pacssl.cli.main import main
from pacssl.jobs.client import run_job
from pacssl.runtime.arithmetic import set_strict
from pacssl.store.tensor_files import CheckpointFile
from pacssl.study.study import Study

FULL = "PACSSL_TEST_DEVICE" in os.environ
IMAGES, SIDE, BATCH, WIDTH = (2000, 32, 50, 32) if FULL else (240, 12, 20, 4)
pytestmark = pytest.mark.usefixtures("card")

PLAIN = {
    "encoder": {"name": "small", "arguments": {"width": WIDTH}, "precision": "float32"},
    "loss": {"name": "simclr"},
    "training": {"optimizer": "sgd", "learning_rate": 0.01},
    "posterior": {"objective": "bernstein"},
}
COMPACT = {
    "encoder": {"name": "compact", "arguments": {"width": WIDTH}},
    "augment": {"rotation": 10, "blur_probability": 0.5},
    "prior": {"kind": "deterministic", "optimizer": "muon", "views": {"size": 8}},
}
FROZEN = {"encoder": {"name": "torch.nn:Flatten", "frozen": True}}
CUSTOM_PARTS = """
    import pacssl
    from torch import nn

    def Net():
        return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten())

    class Aligned(pacssl.Loss):
        def terms(self, pairs):
            return {"distance": 1 - pairs.positive}

        def ranges(self):
            return {"distance": (0, 2)}

    class Dimmed(pacssl.Augmentation):
        def apply(self, views, random):
            return views * random(1, 1, 1)
"""
LARGE = [
    {"encoder": {"name": "mnist"}, "loss": {"name": "bt"}},
    {"encoder": {"name": "cifar10"}, "loss": {"name": "scl"}},
    {"encoder": {"name": "resnet18"}},
    {"encoder": {"name": "torchvision/resnet18", "random_weights": True,
                 "preprocessing": {"size": 32}}},
]  # fmt: skip
CONFIG = {
    "device": "cuda",
    "datasets": [
        {"name": "colours", "path": "images.npz", "prior_fraction": 0.5, "group": "groups"}
    ],
    "batch_size": BATCH,
    "encoder": {"dim": 16},
    "augment": {"jitter_probability": 0.2, "hue": 0.02, "grayscale_probability": 0.05},
    "prior": {"epochs": 2},
    "posterior": {"epochs": 1},
    "measure": {"passes": 3, "fixed_passes": 2, "test_passes": 1},
    "probe": {"epochs": 1},
    "sigma": {"mean_views": 1, "views": 1},
}


def pictures(seed=0):
    """Noise whose strongest colour is its class, in groups of one to three images."""
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(IMAGES // 2), rng.integers(1, 4, IMAGES // 2))
    labels = groups % 3
    pixels = rng.integers(100, size=(len(groups), SIDE, SIDE, 3))
    pixels += 150 * np.eye(3, dtype=int)[labels, None, None]
    return {"images": pixels.astype("u1"), "labels": labels, "groups": groups}


def prepared(folder, experiments, **changes):
    folder.mkdir(exist_ok=True)
    if not (folder / "images.npz").exists():
        np.savez(folder / "images.npz", **pictures())
    return CONFIG | {"experiments": experiments} | changes


def run(folder, experiments, until="results", skip=(), **changes):
    return run_in_process(folder, prepared(folder, experiments, **changes), until, skip)


def same_results(folder, study, stage):
    """The number of this stage's results in `folder`. Each must equal that of `study`."""
    records = list(folder.glob(f"results/*/*/*/{stage}.json"))
    for record in records:
        other = study.parents[1] / record.relative_to(folder)
        assert len({json.loads(path.read_text())["checksum"] for path in (record, other)}) == 1
    return len(records)


@pytest.fixture(scope="module")
def study(card, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return run(folder, [PLAIN, COMPACT, *LARGE * FULL], "report" if FULL else "results")


def test_every_stage_runs_and_its_certificates_verify(study):
    runs = list(study.glob("runs/*"))
    assert len(runs) == 2 + len(LARGE) * FULL
    for folder in runs:
        records = {path.stem: pacssl.verify(path) for path in folder.glob("certificates/*.json")}
        trained = (folder / "posterior.json").exists()
        families = {"holdout", "drawn", "certified"} if trained else {"holdout"}
        assert {name.partition(".")[0] for name in records} == families
        assert records["holdout.top1_error"].bound < 0.5  # guessing errs on two thirds


def test_the_large_runs_can_be_planned(tmp_path):
    with chdir(tmp_path):
        assert len(Study(prepared(tmp_path, LARGE)).runs) == len(LARGE)


def test_loaded_encoders_agree_with_float64_though_the_caller_allows_tf32(study):
    last = f"cuda:{torch.cuda.device_count() - 1}"
    images = pictures()["images"][:16]
    for folder in study.glob("runs/*"):
        exact = pacssl.load(folder, "prior-mean").module()
        rounding = 5e-5 if exact.encoder.precision == "float32" else 0.1
        inputs = exact.double().normalise(torch.from_numpy(images))
        expected = exact.encoder.encode(inputs)[1].numpy()
        torch.set_float32_matmul_precision("high")
        torch.backends.cudnn.allow_tf32 = True
        try:
            found = pacssl.load(folder, "prior-mean", device=last).embed(images)
            assert torch.get_float32_matmul_precision() == "high"
        finally:
            set_strict()
        assert np.linalg.norm(found - expected, axis=1).max() < rounding, folder.name
    assert torch.cuda.current_device() == 0


def test_given_the_cpus_random_numbers_a_study_gives_the_cpus_results(tmp_path, monkeypatch):
    twins = {}

    def from_the_cpu(draw):
        def drawn(*size, generator=None, device=None, **options):
            if generator is None:
                return draw(*size, device=device, **options)
            fresh = torch.Generator().manual_seed(generator.initial_seed())
            twin = twins.setdefault(generator, fresh)
            return draw(*size, generator=twin, **options).to(device or "cpu")

        return drawn

    for name in ("rand", "randn", "randperm"):
        monkeypatch.setattr(torch, name, from_the_cpu(getattr(torch, name)))
    found = numbers(run(tmp_path / "device", [PLAIN]))
    expected = numbers(run(tmp_path / "cpu", [PLAIN], device="cpu"))
    assert twins
    for name in ("holdout.loss", "drawn.loss", "certified.loss", "kl", "sigma"):
        assert found[name] == pytest.approx(expected[name], rel=0.01, abs=1e-3), name


def test_killed_stages_resume_and_end_as_unbroken_ones(study, tmp_path, monkeypatch):
    save, saves = CheckpointFile.save, []

    def save_and_die_once(checkpoint, state, done):
        save(checkpoint, state, done)
        saves.append((checkpoint.path.stem, done))
        if done == 2:
            raise Killed

    monkeypatch.setenv("PACSSL_CHECKPOINT_SECONDS", "0")
    monkeypatch.setattr(CheckpointFile, "save", save_and_die_once)
    stages = ["prior", "posterior", "measure"]
    for _ in range(len(stages) + 1):
        with suppress(Killed):
            run(tmp_path, [COMPACT], "measure", skip=("holdout", "drawn"))
    assert [stage for stage, done in saves if done == 1] == stages  # none began again
    assert all(same_results(tmp_path, study, stage) == 1 for stage in stages)


@pytest.mark.parametrize(
    ("data", "recipe"),
    [
        ({"test_fraction": 0}, PLAIN),
        ({"prior_fraction": 0}, PLAIN | {"prior": {"kind": "random"}}),
        ({"test_fraction": 0}, FROZEN),
    ],
    ids=["no test split", "no prior split", "frozen, without a test split"],
)
def test_an_empty_split_is_certified_without(tmp_path, data, recipe):
    study = run(tmp_path, [recipe], datasets=[CONFIG["datasets"][0] | data])
    (manifest,) = study.glob("data/*/dataset.json")
    assert 0 in json.loads(manifest.read_text())["sizes"].values()
    records = [pacssl.verify(path) for path in study.glob("runs/*/certificates/*.json")]
    assert {record.quantity for record in records} & {"holdout.loss", "holdout.top1_error"}


def test_images_that_do_not_fit_on_the_card_give_the_same_weights(study, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda card: (0, 0))
    run(tmp_path, [PLAIN], "prior")
    assert same_results(tmp_path, study, "prior") == 1


def test_a_network_is_fine_tuned_validated_and_certified(tmp_path):
    views = {"size": 8, "erase": 0.3, "flip": True}
    finetune = {"epochs": 2, "batch_size": BATCH, "views": views, "mirror_average": True}
    study = run(tmp_path, [COMPACT | {"finetune": finetune}])
    assert numbers(study)["trial.finetuned.top1_error"] < 0.2  # guessing errs on two thirds
    assert pacssl.load(study, device="cuda").certificates["holdout.top1_error"].bound < 0.5


def test_a_users_own_encoder_loss_and_augmentation_train_and_certify(folder):
    (folder / "own_parts.py").write_text(dedent(CUSTOM_PARTS))
    own = {"encoder": "Net", "loss": "Aligned", "augment": "Dimmed"}
    parts = {key: {"name": f"own_parts:{name}"} for key, name in own.items()}
    assert 0 < numbers(run(folder, [parts]))["certified.loss"] <= 2


@pytest.mark.parametrize("loss", [[], ["--loss", "simclr"]], ids=["classifier", "with a loss"])
def test_the_commands_certify_and_deploy_a_frozen_encoder(card, folder, capsys, loss):
    def command(*arguments):
        assert main(list(arguments)) == 0, capsys.readouterr().err
        return capsys.readouterr().out

    encoder = "--encoder", "torch.nn:Flatten"
    for name, seed in ("photos", 0), ("new", 1):
        arrays = pictures(seed)
        for row, (image, label) in enumerate(zip(arrays["images"], arrays["labels"], strict=True)):
            Path(name, f"class{label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(f"{name}/class{label}/{row}.png")
    before = FULL or card["calls"]
    command("certify", "photos", *encoder, *loss)
    assert FULL or card["calls"] > before
    assert pacssl.verify("certificates/holdout.top1_error.json").bound < 0.1
    command("verify", "certificates")
    answers = json.loads(command("predict", "certificates", "new/class2", "--json", *encoder))
    assert {answer["label"] for answer in answers} == {"class2"}
    assert json.loads(command("monitor", "certificates", "new", "--json", *encoder))["error"] < 0.05
    command("export", "certificates", "--out", "model.onnx", *encoder)
    assert Path("model.onnx").exists()


def test_embeddings_on_the_card_get_the_certificate_of_those_on_the_cpu():
    a, noise = torch.randn(2, 200, 8)
    on_card = pacssl.certify_embeddings(a.cuda(), (a + noise).cuda())
    assert on_card.bound == pacssl.certify_embeddings(a, a + noise).bound


def test_the_estimate_times_the_card(folder, capsys):
    Path("study.json").write_text(json.dumps(prepared(folder, [PLAIN])))
    assert main(["run", "study.json", "--estimate", "--json"]) == 0
    estimate = json.loads(capsys.readouterr().out)
    assert estimate["device"] == torch.cuda.get_device_name(0) and estimate["trainings"] == 2


@pytest.mark.skipif(FULL, reason="a machine with a GPU need not have Snakemake")
def test_pacssl_run_gives_its_jobs_the_card(tmp_path):
    (tmp_path / "study.json").write_text(json.dumps(prepared(tmp_path, [PLAIN])))
    paths = [ROOT / "tests" / "gpu" / "simulation", ROOT / "tests"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    command = [sys.executable, "-m", "pacssl", "run", "study.json", "--", "--until", "pilot"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    logs = [log.read_text() for log in tmp_path.glob("results/*/priors/*/p*.log")]
    assert len(logs) == 2 and all("Running on cuda:0" in log for log in logs)


@pytest.mark.skipif(not FULL, reason="`pacssl run` forks its jobs on the simulated card")
def test_a_job_forked_from_the_server_reaches_the_device(tmp_path, tmp_path_factory):
    run(tmp_path, [PLAIN], "data")
    with chdir(tmp_path):
        plan = Study(prepared(tmp_path, [PLAIN]))
        (task,) = (task for task in plan.tasks.values() if task.stage == "prior")
        run_job(
            function=task.function,
            record=str(task.record),
            inputs={"data": str(task.inputs["data"].record)},
            settings=task.settings,
            options=plan.options(task, gpu=True),
            log="prior.log",
            threads=1,
            server=(str(tmp_path_factory.mktemp("server")), os.getpid()),
        )
    assert "Running on cuda" in (tmp_path / "prior.log").read_text()


def test_the_benchmarks_run_on_the_device():
    cases = ["--cases", *(CASES if FULL else ["augment.cifar10"])]  # `accuracy` needs mlxtend
    command = [sys.executable, "-m", "benchmarks", "--json", "--rounds", "1", *cases]
    output = subprocess.check_output(command, cwd=ROOT, text=True, timeout=300)
    print(output)
    timed = [result for result in json.loads(output).values() if "product" in result]
    assert timed and all(result["product"]["pairs_per_second"] > 0 for result in timed)
    assert {result["device"] == "cpu" for result in timed} == {not FULL}
