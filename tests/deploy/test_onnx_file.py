"""Encoders whose internals make them hard to load or to export."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hub
from core_support import CPU

from pacssl import load
from pacssl.cli.main import main
from pacssl.deploy.onnx_file import convert_module, onnx_runner
from pacssl.deploy.trained import InferenceModule
from pacssl.models.encoder import build_encoder
from pacssl.models.encoder_settings import EncoderSettings

LAYER = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
VISION = LAYER | {"image_size": 16, "patch_size": 8}
NETS = """
from torch import nn
from torch.nn.utils import parametrizations, prune, spectral_norm, weight_norm

def Computed():
    pruned = prune.l1_unstructured(nn.Linear(8, 8), "weight", 0.5)
    first, last = weight_norm(nn.Linear(432, 8)), parametrizations.weight_norm(nn.Linear(8, 8))
    return nn.Sequential(nn.Flatten(), first, pruned, spectral_norm(nn.Linear(8, 8)), last)
"""


@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
def test_an_inner_value_may_have_the_name_of_an_output(family, folder):
    config = getattr(hub, f"{family}VisionConfig")(**VISION)
    getattr(hub, f"{family}VisionModel")(config).save_pretrained("org/model")
    hub.ViTImageProcessor(size=16).save_pretrained("org/model")
    encoder = build_encoder(EncoderSettings(name="org/model"), (16, 16, 3), 0).place(CPU)
    module = InferenceModule(encoder, [0.0] * 3, [1.0] * 3, None)
    graph = convert_module(module, (16, 16, 3), ["embedding"])
    assert [output.name for output in graph.graph.output] == ["embedding"]
    images = torch.randint(256, (5, 16, 16, 3), dtype=torch.uint8)
    np.testing.assert_allclose(onnx_runner(graph)(images.numpy())[0], module(images), atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_a_backbone_with_computed_weights_loads_and_exports(folder, train, images):
    Path("nets.py").write_text(NETS)
    study = train(folder, images, encoder={"name": "nets:Computed", "dim": 8})
    backbone = sys.modules["nets"].Computed()
    before = backbone[1].weight_v.detach().clone()
    model = load(study, "prior-mean", backbone=backbone)
    assert "holdout.top1_error" in model.certificates and torch.equal(before, backbone[1].weight_v)
    embeddings = model.module()(torch.tensor(images["images"]))[1]
    np.testing.assert_allclose(model.embed(images["images"]), embeddings, atol=1e-6)
    assert main(["export", str(study), "--encoder", "nets:Computed"]) == 0


def test_the_telemetry_of_onnxruntime_is_off_before_anything_imports_it():
    """The program ends at that import, so nothing is sent even if this fails."""
    program = """if True:
        import os, sys

        def stop(event, arguments):
            if event == "import" and arguments[0].startswith("onnxruntime"):
                print(os.environ["ORT_DISABLE_TELEMETRY"], flush=True)
                os._exit(0)

        sys.addaudithook(stop)
        import pacssl.deploy.exporting
        pacssl.deploy.onnx_file.onnx_runner(None)
    """
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment) == b"1\n"
