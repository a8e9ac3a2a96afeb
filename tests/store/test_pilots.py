"""The pilot's file."""

from dataclasses import replace

import numpy as np
from safetensors.numpy import load_file

from pacssl.evaluation.moments import Centre
from pacssl.evaluation.pilot import fit_classifier
from pacssl.evaluation.sample import Sample
from pacssl.store.pilots import read_pilot, write_pilot


def test_a_pilot_is_read_back_as_it_was_written(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "pilot"
    features = rng.normal(size=(40, 6)).astype("f4")
    sample = Sample.of(np.arange(40) % 3, None, np.arange(40) == 7, features=features.__getitem__)
    pilot = fit_classifier(sample, ["a", "b", "c"])
    pilot = replace(
        pilot,
        centres={1: {"x": Centre(mean=0.3)}, 4: {"x": Centre(variance=0.1)}},
        pivot=2.5,
        probes=pilot.probes | {"centre_distance": features[:3]},
    )
    read = read_pilot(path, write_pilot(path, pilot))
    assert read.validation.digest == pilot.validation.digest
    np.testing.assert_equal(*(vars(replace(each, validation=None)) for each in (read, pilot)))
    assert load_file(path)["probe"].shape == (7, 3)  # the name that the manual gives
