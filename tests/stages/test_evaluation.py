"""The stages that fit the pilot and measure, in tiny studies."""

import shutil

from core_support import pictures

from pacssl import verify
from pacssl.data.store import open_dataset
from pacssl.store.attempts import SHARED_ATTEMPTS, STUDY_ATTEMPTS
from pacssl.store.tensor_files import read_tensors


def test_the_certificate_split_reaches_only_the_posterior(tmp_path, train):
    def trained(name):
        arrays = {"images": images, "labels": labels}
        data = [{"name": "own", "path": "images.npz", "prior_fraction": 0.5, "shuffled": True}]
        study = train(tmp_path / name, arrays, "posterior", loss={"name": "simclr"}, datasets=data)
        headers = {
            stage: read_tensors(next(study.rglob(f"{stage}.safetensors")), kind)[1]
            for stage, kind in (("prior", "weights"), ("pilot", "probe"), ("posterior", "weights"))
        }
        return open_dataset(next(study.glob("data/*"))).certificate, headers

    images, labels = pictures(100)
    split, first = trained("first")
    assert first["pilot"]["pivot"] and first["pilot"]["repeats"][0][1]["top1_error"]["mean"] < 0.1
    held_out = {image.tobytes() for image in split.images}
    rows = [row for row, image in enumerate(images) if image.tobytes() in held_out]
    images[rows], labels[rows] = 255 - images[rows], (labels[rows] + 1) % 3
    changed, second = trained("second")
    assert (changed.images != split.images).all() and (changed.labels != split.labels).all()
    assert [stage for stage in first if first[stage] != second[stage]] == ["posterior"]


def test_more_draws_tighten_the_bound_and_leave_the_mcdiarmid_form_unchanged(
    tmp_path, train, images
):
    records = {}
    for units in (None, 2):
        measure = {"passes": 1, "fixed_passes": 1, "test_passes": 1, "units_per_draw": units}
        study = train(tmp_path, {"images": images["images"]}, measure=measure)
        shutil.rmtree(tmp_path / "results" / SHARED_ATTEMPTS), shutil.rmtree(study / STUDY_ATTEMPTS)
        records[units] = {path.stem: verify(path) for path in study.rglob("certified.*.json")}
    few, many = records.values()
    assert few["certified.mcdiarmid"].statistics == many["certified.mcdiarmid"].statistics
    term = many["certified.zero_one"].statistics["terms"]["zero_one"]
    assert term["monte_carlo"]["draws"] == many["certified.zero_one"].n // 2
    assert many["certified.loss"].bound < few["certified.loss"].bound
