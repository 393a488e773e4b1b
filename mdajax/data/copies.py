"""Finds near-copies among pictures: resized, re-encoded, slightly cropped, brightened or mirrored.

Each picture is paired with those that look most like it from afar. The two thumbnails of a pair
are then aligned, and count as copies if their detail agrees everywhere.
"""

from functools import cache

import numpy as np
from PIL import Image

SIDE = 32  # Of the grey thumbnail.
TINT_SIDE = 4  # Of the two colour planes.
TREES = 14  # Each is another chance for two copies to meet in a leaf.
LEAF = 1024  # The most pictures that are compared all with all.
BATCH = 64  # Small enough to stay in the processor's cache.
SUBPIXELS = 32
MAX_CROP = 5  # In thumbnail pixels, at any one edge.
MIN_LIKENESS = 0.65  # Pairs whose descriptors have a lower cosine are not aligned.
# Coarse to fine: the blur and stride of each aligning step, and the correlation it requires.
STEPS = ((2.5, 3, 0.4), (2.0, 3, 0.88), (1.4, 2, 0.96), (1.0, 2, 0.985))

RAMP = np.linspace(0, 1, SIDE, dtype=np.float32)
SLOPE = np.asarray(np.gradient(np.eye(SIDE, dtype=np.float32), axis=0))  # Differentiates a column.


def signature(picture: Image.Image) -> np.ndarray:
    """Returns a grey thumbnail of an RGB picture followed by two tiny colour planes, as uint8."""
    small = picture.resize((SIDE, SIDE), Image.Resampling.BICUBIC, reducing_gap=3)
    tints = small.reduce(SIDE // TINT_SIDE).convert("YCbCr").tobytes()
    return np.frombuffer(small.convert("L").tobytes() + tints[1::3] + tints[2::3], np.uint8)


def group_copies(signatures: np.ndarray) -> np.ndarray:
    """Returns a group number for each of the stacked signatures, equal for near-copies."""
    groups = np.arange(len(signatures))
    if len(signatures) < 2:
        return groups
    looks = np.concatenate([_looks(signatures[batch]) for batch in _batches(groups)])
    keys = np.hstack([looks[:, 0], np.abs(looks[:, 1]) / 2])  # Unchanged by mirroring.
    random = np.random.RandomState(0)
    # A refusal raises a picture's bar, so that a crowd of lookalikes costs few comparisons.
    bar = np.full(len(groups), MIN_LIKENESS, np.float32)
    for _ in range(TREES):
        nearest = [_nearest(leaf, looks[leaf], groups[leaf]) for leaf in _leaves(keys, random)]
        first, second, likeness = map(np.concatenate, zip(*nearest, strict=True))
        ranked = np.argsort(-likeness, kind="stable")
        ranked = ranked[(likeness > bar[first])[ranked]]
        same = np.zeros(len(first), bool)
        for batch in _batches(ranked[_leading(groups[first[ranked]], groups[second[ranked]])]):
            i, j = first[batch], second[batch]
            mirrored = (looks[i, 1] * looks[j, 1]).sum(1) < 0
            same[batch] = _are_copies(signatures[i], signatures[j], mirrored)
            bar[i] = np.where(same[batch], bar[i], 0.1 + 0.9 * likeness[batch])
        groups = _joined(groups, first[same], second[same])
    return groups


def _batches(indices: np.ndarray) -> list[np.ndarray]:
    return [indices[start : start + BATCH] for start in range(0, len(indices), BATCH)]


def _planes(signatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the thumbnails, and the colour planes one above the other with grey as zero."""
    grey, tints = np.hsplit(signatures.astype(np.float32) - 128, [SIDE**2])
    return grey.reshape(-1, SIDE, SIDE), tints.reshape(-1, 2 * TINT_SIDE, TINT_SIDE)


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("mij,mij->m", a, b)


def _unit(x: np.ndarray, floor: float = 1e-3) -> np.ndarray:
    """Scales each plane to length one, but leaves those much fainter than `floor` near zero."""
    return x / np.sqrt(_dot(x, x) + floor**2)[:, None, None]


def _waves(planes: np.ndarray, count: int) -> np.ndarray:
    """Returns the lowest cosine frequencies, discounting the borders that a crop would change."""
    k, x = np.arange(count), (np.arange(planes.shape[-1]) + 0.5) * np.pi / planes.shape[-1]
    window = np.sqrt(np.sin(x)) / np.sqrt(np.sin(x)).sum()
    basis = (np.cos(k[:, None] * x) * window).astype(np.float32)
    waves = basis @ planes @ basis.T
    waves -= waves[:, :1, :1] * np.outer(basis.sum(1), basis.sum(1))  # Removes the mean.
    return waves * np.hypot(k, k[:, None], dtype=np.float32) ** 0.3


def _looks(signatures: np.ndarray) -> np.ndarray:
    """Returns unit descriptors [M, 2, D]. Mirroring keeps the first half and negates the second."""
    grey, tints = _planes(signatures)
    # Low frequencies survive a crop but say little, so those of edges and colour are added.
    edges = np.hstack(
        [_waves(np.sqrt(np.abs(x)), 4) for x in (SLOPE @ grey, grey @ SLOPE.T.copy())]
    )
    colour = np.hstack([_waves(x, 4) for x in np.hsplit(tints, 2)])
    parts = _unit(_waves(grey, 6), 0.1), _unit(edges, 0.01), 0.8 * _unit(colour, 2)
    halves = [np.hstack([p[..., odd::2].reshape(len(p), -1) for p in parts]) for odd in (0, 1)]
    return _unit(np.stack(halves, 1), 0.1)


def _leaves(keys: np.ndarray, random: np.random.RandomState) -> list[np.ndarray]:
    """Halves the pictures along random directions until at most LEAF remain together."""
    leaves = [random.permutation(len(keys))]  # Shuffled, so that ties fall differently each time.
    while len(leaves[-1]) > LEAF:
        ends = keys[random.randint(len(keys), size=(2, 4))].sum(1)
        heights = keys @ (ends[0] - ends[1])
        ordered = [leaf[np.argpartition(heights[leaf], len(leaf) // 2)] for leaf in leaves]
        leaves = [half for leaf in ordered for half in np.split(leaf, [len(leaf) // 2])]
    return leaves


def _nearest(leaf: np.ndarray, looks: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns the leaf's pictures, the most alike of another group for each, and how alike."""
    even, odd = looks[:, 0], looks[:, 1]
    likeness = odd @ odd.T.copy()
    np.abs(likeness, out=likeness)  # The better of plain and mirrored.
    likeness += even @ even.T.copy()
    likeness[groups[:, None] == groups] = 0
    best = likeness.argmax(1)
    return leaf, leaf[best], likeness[np.arange(len(leaf)), best]


def _leading(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Picks the earliest proposal of each group, and just one where two propose each other."""
    picks = np.unique(first, return_index=True)[1]
    pairs = np.minimum(first, second) + 1j * np.maximum(first, second)
    return picks[np.unique(pairs[picks], return_index=True)[1]]


def _joined(groups: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    from scipy.sparse import coo_array, csgraph  # Slow to import.

    links = coo_array((np.ones(len(first)), (groups[first], groups[second])), (len(groups),) * 2)
    return csgraph.connected_components(links, directed=False)[1][groups]


@cache
def _blur(sigma: float, stride: int) -> np.ndarray:
    """Returns the matrix that smooths a column of pixels and keeps one in every `stride`."""
    distances = np.linspace(0, SIDE - 1, SIDE // stride)[:, None] - np.arange(SIDE)
    weights = np.exp(-0.5 * np.square(distances / sigma)).round(6)  # Denormals are slow.
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _blurred(planes: np.ndarray, sigma: float, stride: int = 1) -> np.ndarray:
    blur = _blur(sigma, stride)
    return blur @ planes @ blur.T.copy()


@cache
def _lanczos() -> np.ndarray:
    """Returns the weights that read a column of pixels at each subpixel position."""
    distances = np.arange(SIDE * SUBPIXELS)[:, None] / SUBPIXELS - np.arange(SIDE)
    weights = np.sinc(distances) * np.sinc(distances / 3) * (np.abs(distances) < 3)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _cropped(greys: np.ndarray, crops: np.ndarray) -> np.ndarray:
    """Cuts the positive `crops` [M, axis, edge] off thumbnails and stretches what is left."""
    cut = np.maximum(crops, 0)
    positions = cut[..., :1] * (1 - RAMP) + (SIDE - 1 - cut[..., 1:]) * RAMP
    weights = _lanczos().take(np.rint(positions * SUBPIXELS).astype(int), axis=0)
    return weights[:, 0] @ greys @ weights[:, 1].mT.copy()


def _step(a: np.ndarray, b: np.ndarray, blur: np.ndarray) -> np.ndarray:
    """Returns by Gauss-Newton how much more to cut off the edges of `a` to make it match `b`."""
    mean = (a + b) / 2
    # Cutting one edge moves the pixels beside it fully, and those at the far edge not at all.
    pulls = blur * (1 - RAMP) @ SLOPE, blur * -RAMP @ SLOPE
    rows, columns = blur @ mean, mean @ blur.T
    moves = [pull @ columns for pull in pulls] + [rows @ pull.T for pull in pulls]
    contrast = blur @ columns
    jacobian = np.stack([*moves, contrast, np.ones_like(contrast)], 1).reshape(len(a), 6, -1)
    error = (blur @ (b - a) @ blur.T).reshape(len(a), -1, 1)
    step = np.linalg.solve(jacobian @ jacobian.mT + np.eye(6), jacobian @ error)
    return step[:, :4].reshape(-1, 2, 2)


def _aligned(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns which pairs can be aligned, and the two views of what each of those shares."""
    alive, crops, u, v = np.arange(len(a)), np.zeros((len(a), 2, 2)), a, b
    for sigma, stride, needed in STEPS:
        rough = (_blurred(x, sigma, stride) for x in (u, v))
        keep = _dot(*(_unit(x - x.mean((1, 2), keepdims=True)) for x in rough)) > needed
        if not keep.any():
            return alive[keep], u[keep], v[keep]
        alive = alive[keep]
        step = _step(u[keep], v[keep], _blur(sigma, stride))
        crops = np.clip(crops[keep] + step, -MAX_CROP, MAX_CROP)
        u, v = _cropped(a[alive], crops), _cropped(b[alive], -crops)
    return alive, u, v


def _agree(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Tells which aligned thumbnails show the same detail, both overall and at every spot."""
    # Differencing along both axes drops the lines and borders that unrelated pictures share.
    p, q = (np.diff(np.diff(_blurred(x, 1.6), axis=1), axis=2) for x in (a, b))
    overall = _dot(_unit(p, 0.6), _unit(q, 0.6)) > 0.985  # The floor fails featureless pictures.
    a, b = (_blurred(x, 0.7) - _blurred(x, 2.1) for x in (a, b))
    gain = np.sqrt((_dot(a, a) + 1) / (_dot(b, b) + 1))
    b *= gain[:, None, None]
    # Resampling errs near strong edges and compression all over, but a new object stands out.
    error, contrast = np.abs(a - b), np.sqrt(np.minimum(_blurred(a * a, 2.0), _blurred(b * b, 2.0)))
    allowed = 1 + 0.22 * contrast + 13 * error.mean((1, 2), keepdims=True)
    return overall & (np.abs(np.log(gain)) < 0.35) & (error < allowed).all((1, 2))


def _are_copies(first: np.ndarray, second: np.ndarray, mirrored: np.ndarray) -> np.ndarray:
    """Tells which pairs of signatures show the same picture in about the same colours."""
    a, p = _planes(first)
    b, q = (np.where(mirrored[:, None, None], x[..., ::-1], x) for x in _planes(second))
    alive, a, b = _aligned(a, b)
    same = np.zeros(len(first), bool)
    same[alive] = _agree(a, b)
    return same & (_dot(p - q, p - q) < 0.15 * _dot(p + q, p + q) + 64)
