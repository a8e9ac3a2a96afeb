"""What one would write without pacssl: python benchmarks/plain_script.py CLOTHING MODEL PROBE"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from scipy.stats import beta
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupShuffleSplit
from transformers import AutoImageProcessor, AutoModel

folder, encoder, probe_file = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
table = pd.read_csv(folder / "images.csv").query("label not in ['Not sure', 'Skip', 'Other']")
side = 112 if "resnet" in encoder else 128  # either processor then gives 112 pixels
processor = AutoImageProcessor.from_pretrained(encoder, size={"shortest_edge": side}, crop_size=112)
model, parts = AutoModel.from_pretrained(encoder).eval(), []
for start in range(0, len(table), 64):
    names = table.image[start : start + 64]
    photos = [Image.open(folder / "images" / f"{name}.jpg").convert("RGB") for name in names]
    with torch.inference_mode():
        pixels = processor(photos, return_tensors="pt").pixel_values
        parts.append(model(pixels).pooler_output.flatten(1))
features, labels = torch.cat(parts).numpy(), table.label.to_numpy()
halves = GroupShuffleSplit(1, test_size=0.5, random_state=0)
fitting, held_out = next(halves.split(features, groups=table.sender_id))
probe = LogisticRegression(C=0.01, max_iter=1000).fit(features[fitting], labels[fitting])
np.savez(probe_file, weights=probe.coef_, bias=probe.intercept_, classes=probe.classes_.tolist())
errors = (probe.predict(features[held_out]) != labels[held_out]).sum()
print(f"Top-1 error at most {beta.ppf(0.96, errors + 1, len(held_out) - errors):.3f}")
