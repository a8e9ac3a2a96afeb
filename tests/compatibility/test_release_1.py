"""What the first release stored still opens. The fixtures were written by commit 7d5b230."""

import numpy as np
import pytest
from miniature import ROOT

import pacssl
from pacssl.runtime.tensors import read_tensors

RELEASE = ROOT / "tests" / "fixtures" / "release-1"
IMAGES = np.load(RELEASE / "stripes.npz")["images"][:8]
OUTPUTS = np.load(RELEASE / "outputs.npz")


@pytest.mark.parametrize(
    ("predictor", "certificates"), [("posterior", 7), ("prior-mean", 4), ("posterior-mean", 0)]
)
def test_a_finished_run_gives_the_outputs_that_it_gave(predictor, certificates):
    def load():
        return pacssl.load(RELEASE / "results" / "finished", predictor, seed=0)

    np.testing.assert_allclose(load().embed(IMAGES), OUTPUTS[predictor], atol=1e-5)
    assert load().classify(IMAGES) == OUTPUTS[f"{predictor}.classes"].tolist()
    assert len(load().certificates) == certificates


def test_a_checkpoint_opens():
    tensors, header = read_tensors(next(RELEASE.rglob("*.checkpoint")), "checkpoint")
    assert 0 < header["done"] == tensors["mean/steps"] < 120


def test_the_output_of_certify_opens():
    records = [pacssl.verify(path) for path in sorted(RELEASE.glob("certify/*.json"))]
    tensors, header = read_tensors(RELEASE / "certify" / "probe.safetensors", "probe")
    assert [round(record.bound, 3) for record in records] == [7.672, 0.043, 0.614]
    assert {record.provenance["probe"] for record in records} == {header["checksum"]}
    assert tensors["probe"].shape == (7, 3)
