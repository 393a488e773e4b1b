"""Times TeachAugment beside a plain single-view step, augmenter updates and replay included.

python benchmarks/teachaugment.py --data-dir=DIR
"""

import argparse
import statistics

from training import time_mdajax

PLAIN = {"augmentations": "none"}
# A snapshot is stored on every step, so the timed ones all replay, as most of a real run does.
LEARNED = {"augmentations": "teachaugment", "teachaugment.snapshot_share": 1e-9}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default="cifar100")
    parser.add_argument("--data-dir", default="")
    parser.add_argument("--model", default="wrn28_2")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--updates", type=int, default=3, help="of the augmenter, 5 steps each")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--precision", default="auto")
    args = parser.parse_args()
    ways = [way | {"precision": args.precision} for way in (PLAIN, LEARNED)]
    work = args, args.model, args.batch_size, 5 * args.updates
    rounds = [[time_mdajax(*work, way)[0] for way in ways] for _ in range(args.rounds)]
    plain, learned = map(statistics.median, zip(*rounds, strict=True))
    ratios = ", ".join(f"{one / other:.2f}" for one, other in rounds)
    print(f"Views a second: plain {plain:.1f}, TeachAugment {learned:.1f}")
    print(f"Cost: {plain / learned:.2f} times a plain step (rounds: {ratios})")
