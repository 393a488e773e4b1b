"""`mdajax train PHOTOS` beside a logistic regression on timm's DINOv2, and how far to trust it.

    python benchmarks/photos.py SET ... --workdir=DIR

Each SET has `train` and `test` folders of class folders. Other sets' photos are the unfamiliar
ones, and the audit is of a copy in which a tenth of the labels are swapped.
"""

import argparse
import csv
import json
import random
import sys
from pathlib import Path

import numpy as np
from timing import heading, row, time_process

import mdajax

PEER = """
import sys, timm, torch
from sklearn.linear_model import LogisticRegression
from torchvision.datasets import ImageFolder
model = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=168).eval()
frame = timm.data.create_transform(168, crop_pct=1.0, interpolation="bicubic")
def features(split):
    photos = ImageFolder(f"{sys.argv[1]}/{split}", frame)
    has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    with torch.inference_mode(), torch.autocast("cpu", enabled=has_bfloat16):
        rows = [model(images) for images, _ in torch.utils.data.DataLoader(photos, 16)]
    return torch.cat(rows).float().numpy(), photos.targets
probe = LogisticRegression(max_iter=1000).fit(*features("train"))
open(sys.argv[2], "w").write(str(probe.score(*features("test"))))
"""


def photos_in(folder):
    return sorted(folder.glob("*/*"))


def train(photos, out):
    seconds, _ = time_process("-m", "mdajax", "train", photos, f"--workdir={out}")
    return json.loads((out / "result.json").read_bytes()), seconds


def found_by_audit(photos, folder):
    """The share of swapped labels among as many of the audit's rows as 15% of the photos."""
    files, draws = photos_in(photos), random.Random(0)
    swapped, names = set(draws.sample(files, len(files) // 10)), {f.parent.name for f in files}
    for i, file in enumerate(files):
        name = file.parent.name
        name = draws.choice(sorted(names - {name})) if file in swapped else name
        (place := folder / "photos" / name).mkdir(parents=True, exist_ok=True)
        (place / f"{i}{file.suffix}").symlink_to(file.resolve())
    train(folder / "photos", folder / "out")
    with (folder / "out/audit.csv").open() as table:
        first = [files[int(Path(line["path"]).stem)] for line in csv.DictReader(table)]
    return len(swapped & set(first[: int(0.15 * len(files))])) / len(swapped)


def unfamiliar(model, photos, most):
    files = photos_in(photos)
    files = random.Random(0).sample(files, min(most, len(files)))
    return f"{np.mean([prediction.unfamiliar for prediction in model.predict(files)]):.1%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--workdir", type=Path, required=True, help="a new folder")
    parser.add_argument("--peer-python", default=sys.executable)
    args = parser.parse_args()
    mdajax.use_every_core()
    ours, theirs = ("Errors", "Seconds"), ("Probe's errors", "Probe's seconds")
    trust = "Calibration error", "Swaps found", "Own flagged", "Others flagged"
    heading("Set", *ours, *theirs, *trust)
    for photos in args.sets:
        out = args.workdir / photos.name
        result, seconds = train(photos, out / "out")
        peer, _ = time_process("-c", PEER, photos, out / "peer.txt", python=args.peer_python)
        model = mdajax.load_model(out / "out")
        others = [f"{s.name} {unfamiliar(model, s / 'test', 50)}" for s in args.sets if s != photos]
        row(
            photos.name,
            f"{1 - result['accuracy']:.1%}",
            f"{seconds:.0f}",
            f"{1 - float((out / 'peer.txt').read_text()):.1%}",
            f"{peer:.0f}",
            f"{result['calibration_error']:.3f}",
            f"{found_by_audit(photos / 'train', out / 'swapped'):.0%}",
            unfamiliar(model, photos / "test", 300),
            ", ".join(others),
        )
