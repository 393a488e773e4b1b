"""Times `mdajax predict` beside timm with a DataLoader, each as a whole process.

    python benchmarks/prediction.py PHOTOS

Both run at 224 pixels in float32, on one photo, on the folder, and on it ten times over. The last
column is one more call of `model.predict` on a JPEG's bytes, in a process that is up.
"""

import argparse
import dataclasses
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import heading, row, seconds_per_call, time_process

import mdajax
from mdajax.data.crops import CropSpec
from mdajax.data.listing import walk
from mdajax.inference.model_files import save_model
from mdajax.inference.pretrained import hub_name, load_pretrained
from mdajax.runs.features import known_classifier, with_classifier
from mdajax.training.probe import Linear

MODELS = "resnet18", "vit_tiny_patch16_224", "vit_small_patch14_dinov2", "convnext_atto"
PEER = """
import os, sys, timm, torch
from PIL import Image
name, *files = sys.argv[1:]
size = {"img_size": 224} if name.startswith("vit") else {}
device = "cuda" if torch.cuda.is_available() else "cpu"
model = timm.create_model(name, pretrained=True, **size).eval()
model = model.to(device, memory_format=torch.channels_last)
frame = timm.data.create_transform(224, crop_pct=0.875, interpolation="bicubic")
def load(paths):
    return torch.stack([frame(Image.open(path).convert("RGB")) for path in paths])
workers = dict(num_workers=os.cpu_count(), multiprocessing_context="fork")
with torch.inference_mode():
    for images in torch.utils.data.DataLoader(files, 16, collate_fn=load, **workers):
        print(model(images.to(device, memory_format=torch.channels_last)).softmax(1).max(1))
"""


def with_classes(name):
    model = load_pretrained(name)
    blank = Linear(np.zeros((2 * model.options.get("width", 0), 5), "f4"), np.zeros(5, "f4"))
    linear = known_classifier(model.variables) or blank
    return dataclasses.replace(
        model,
        class_names=tuple(map(str, range(len(linear.bias)))),
        variables=with_classifier(model.variables, linear),
        framing=CropSpec((224, 224), 0.875),
    )


def compare(name, folder, files, args):
    ours = "-m", "mdajax", "predict", f"--model={folder}", *files
    rounds = [
        (time_process(*ours), time_process("-c", PEER, name, *files, python=args.peer_python))
        for _ in range(args.rounds)
    ]
    ours, theirs = (statistics.median_low(own) for own in zip(*rounds, strict=True))
    return f"{ours[0]:.1f} s, {theirs[0] / ours[0]:.2f}x"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--repeats", type=int, nargs="+", default=(1, 10))
    parser.add_argument("--peer-python", default=sys.executable)
    args = parser.parse_args()
    photos = list(walk(args.photos).root.images())
    lists, content = [photos[:1], *(photos * n for n in args.repeats)], Path(photos[0]).read_bytes()
    heading("Model", *(f"{len(files):,} photos" for files in lists), "Latency")
    for name in args.models:
        with tempfile.TemporaryDirectory() as folder:
            save_model(with_classes(name), Path(folder))
            cells = [compare(hub_name(name), folder, files, args) for files in lists]
            model = mdajax.load_model(folder)
        latency = seconds_per_call(lambda model=model: model.predict(content), 1)
        row(name, *cells, f"{1000 * latency:.0f} ms")
