"""How large a run's batch is, and how many steps it takes."""

from fractions import Fraction

from ml_collections import ConfigDict

from mdajax.errors import UserError
from mdajax.runs.views import MIXING, augmentation_names
from mdajax.training import devices

MIN_EPOCHS, MAX_EPOCHS = 5, 60


def check_batch_size(config: ConfigDict) -> None:
    """Refuses a batch that the devices cannot share, unless it may be changed to fit."""
    sizes = _usable_batch_sizes(config)
    if not (sizes and (config.shrink_batch or config.batch_size in sizes)):
        raise UserError(
            f"batch_size={config.batch_size} cannot be shared among {devices.describe()} with"
            f" micro_batches={config.micro_batches}. Use a multiple of {sizes.step} that is at"
            f" least {sizes.start}."
        )


def resolve_budget(config: ConfigDict, examples: int, num_heads: int) -> None:
    """Sets `epochs`, `batch_size` and `steps` to what a run on this many examples will use."""
    if config.view_budget and not config.epochs:
        config.epochs = min(max(round(config.view_budget / examples, 2), MIN_EPOCHS), MAX_EPOCHS)

    def count_steps(batch_size: int) -> int:
        per_epoch = examples // batch_size
        return per_epoch and (config.steps or Fraction(str(config.epochs)) * per_epoch // num_heads)

    if config.shrink_batch:
        sizes = _usable_batch_sizes(config)
        within = range(sizes.start, min(sizes.stop, examples + 1), sizes.step)
        config.batch_size = next(filter(count_steps, reversed(within)), sizes.start)
    steps = count_steps(config.batch_size)
    if config.batch_size > examples:
        raise UserError(
            f"batch_size={config.batch_size} is more than the {examples:,} training examples."
            " Use a smaller one."
        )
    if not 0 < steps < 2**31:
        raise UserError(
            f"epochs={config.epochs:g} gives {steps:,} steps, at {examples // config.batch_size:,}"
            f" batches an epoch shared by {num_heads} heads. Change epochs or batch_size, or set"
            " steps."
        )
    config.steps = steps


def _usable_batch_sizes(config: ConfigDict) -> range:
    count, unit = devices.count(), devices.count() * config.micro_batches
    # A device mixes within its own share, so a share of one would quietly switch mixing off.
    mixes = count > 1 and MIXING.intersection(augmentation_names(config))
    return range(max(unit, 2 * count) if mixes else unit, config.batch_size + 1, unit)
