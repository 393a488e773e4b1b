"""Times `mdajax predict` beside timm with a DataLoader, each as a whole process.

    python benchmarks/prediction.py PHOTOS

Both run ResNet-18 at 160 pixels in float32, on one photo, on the folder, and on it ten times over.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from timing import heading, row, time_process

from mdajax.data.crops import CropSpec
from mdajax.data.listing import walk
from mdajax.inference.saved_model import SavedModel, save_model
from mdajax.models.networks import Normalization
from mdajax.models.pretrained import pretrained_variables

WEIGHTS = "resnet18.a1_in1k"
PEER = f"""
import os, sys, timm, torch
from PIL import Image
files, model = sys.argv[1:], timm.create_model("{WEIGHTS}", pretrained=True).eval()
device = "cuda" if torch.cuda.is_available() else "cpu"
model = model.to(device, memory_format=torch.channels_last)
frame = timm.data.create_transform(160, crop_pct=0.875, interpolation="bicubic")
def load(paths):
    return torch.stack([frame(Image.open(path).convert("RGB")) for path in paths])
workers = dict(num_workers=os.cpu_count(), multiprocessing_context="fork")
with torch.inference_mode():
    for images in torch.utils.data.DataLoader(files, 32, collate_fn=load, **workers):
        print(model(images.to(device, memory_format=torch.channels_last)).softmax(1).max(1))
"""

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    photos, names = list(walk(args.photos).root.images()), tuple(map(str, range(1000)))
    framing, normalization = CropSpec((160, 160), 0.875), Normalization((0.45,) * 3, (0.225,) * 3)
    variables = pretrained_variables(WEIGHTS, "resnet18", len(names))
    heading("Photos", "mdajax, s", "timm, s", "Speed ratio", "mdajax, GiB", "timm's largest, GiB")
    with tempfile.TemporaryDirectory() as folder:
        save_model(SavedModel("resnet18", names, framing, normalization, variables), Path(folder))
        commands = ["-m", "mdajax", "predict", f"--model={folder}"], ["-c", PEER]
        for files in photos[:1], photos, photos * 10:
            rounds = [[time_process(*c, *files) for c in commands] for _ in range(args.rounds)]
            ours, theirs = (statistics.median_low(own) for own in zip(*rounds, strict=True))
            figures = ours[0], theirs[0], theirs[0] / ours[0], ours[1], theirs[1]
            row(f"{len(files):,}", *(f"{figure:.2f}" for figure in figures))
