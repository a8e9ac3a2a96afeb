"""The summary of a study in the terminal."""

import pytest
from report.synthetic import run, write_study

from pacssl.report.pages.summary import summarise_study


@pytest.mark.parametrize(
    ("data", "changes", "pointed"),
    [
        ({}, {}, True),
        ({"own": False}, {}, False),
        ({"shape": [32, 32, 1]}, {}, False),
        ({"sizes": {"prior": 15_000, "certificate": 5000, "test": 1000}}, {}, False),
        ({}, {"pretrained": True}, False),
    ],
)
def test_few_own_photos_are_pointed_to_a_pretrained_encoder(tmp_path, data, changes, pointed):
    write_study(
        tmp_path,
        [run(**changes), run(seed=1, **changes)],
        data={"own": True, "shape": [32, 32, 3]} | data,
    )
    assert summarise_study(tmp_path).endswith("\n--encoder facebook/dinov2-small") == pointed
