"""Classify with plain_script.py's probe: python benchmarks/plain_predict.py PHOTOS MODEL PROBE"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

path, encoder, probe = Path(sys.argv[1]), sys.argv[2], dict(np.load(sys.argv[3]))
files = sorted(path.glob("*.jpg")) if path.is_dir() else [path]
side = 112 if "resnet" in encoder else 128  # either processor then gives 112 pixels
processor = AutoImageProcessor.from_pretrained(encoder, size={"shortest_edge": side}, crop_size=112)
model = AutoModel.from_pretrained(encoder).eval()
for start in range(0, len(files), 64):
    batch = files[start : start + 64]
    photos = [Image.open(file).convert("RGB") for file in batch]
    with torch.inference_mode():
        pixels = processor(photos, return_tensors="pt").pixel_values
        features = model(pixels).pooler_output.flatten(1).numpy()
    logits = features @ probe["weights"].T + probe["bias"]
    for file, label in zip(batch, probe["classes"][logits.argmax(1)], strict=True):
        print(f"{file},{label}")
