import json

import pytest
import torch

from pacssl.stages.encoding import PRECISION_FILE


@pytest.mark.parametrize("noted", [True, False])
def test_the_first_run_decides_what_auto_means_for_its_study(
    noted, tmp_path, train, images, monkeypatch
):
    def precisions(native, **config):
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
        study = train(tmp_path, images, "prior", prior={"epochs": 0}, device="cpu", **config)
        if not noted:
            (study / PRECISION_FILE).unlink(missing_ok=True)
        return sorted(json.loads(p.read_text())["precision"] for p in study.glob("*/*/prior.json"))

    assert precisions(True, encoder={"precision": "bfloat16"}) == ["bfloat16"]
    assert precisions(False) == ["bfloat16", "float32"]
    assert precisions(True, seed=1) == ["bfloat16", "float32", "float32"]
    assert precisions(True, study="other") == ["bfloat16"]
