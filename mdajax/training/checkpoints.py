"""Saving and restoring the train state with Orbax, independent of the number of devices."""

import itertools
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp

from mdajax.errors import UserError
from mdajax.training.state import TrainState

FORMAT_VERSION = 1

_opened = itertools.count()


class Snapshot(NamedTuple):
    """One copy of the train state, and the seconds of training that led to it."""

    state: TrainState
    seconds: float = 0.0


class Checkpoints:
    """The latest two snapshots of a run. Saving goes on in the background."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory.absolute()
        self._directory.mkdir(parents=True, exist_ok=True)
        self._manager = ocp.CheckpointManager(
            self._directory,
            options=ocp.CheckpointManagerOptions(
                preservation_policy=ocp.checkpoint_managers.LatestN(2),
                cleanup_tmp_directories=True,
                create=False,
                # Only the primary host comes here, so Orbax must not wait for the others.
                multiprocessing_options=ocp.options.MultiprocessingOptions(
                    active_processes={0}, barrier_sync_key_prefix=str(next(_opened))
                ),
            ),
        )

    def save(self, snapshot: Snapshot) -> None:
        """Starts saving a snapshot of NumPy arrays."""
        about = {"format_version": FORMAT_VERSION, "seconds": snapshot.seconds}
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(_by_name(snapshot.state)), about=ocp.args.JsonSave(about)
        )
        self._manager.save(int(snapshot.state.step), args=items)

    def resume(self, initial: TrainState) -> Snapshot:
        """The latest snapshot, or `initial` if there is none."""
        step, initial = self._manager.latest_step(), jax.device_get(initial)
        if step is None:
            return Snapshot(initial)
        about = self._restore(step, about=ocp.args.JsonRestore()).about
        if about["format_version"] > FORMAT_VERSION:
            raise UserError(f"{self._directory} was written by a newer mdajax. Upgrade to open it.")
        expected = _by_name(initial)
        saved = self._restore(step, state=ocp.args.StandardRestore(expected)).state
        # Orbax does not compare shapes when it restores NumPy arrays.
        if jax.tree.map(np.shape, saved) != jax.tree.map(np.shape, expected):
            raise UserError(f"{self._directory} holds another model. Use a new --workdir.")
        leaves = [saved[name] for name in expected]
        return Snapshot(jax.tree.unflatten(jax.tree.structure(initial), leaves), about["seconds"])

    def close(self) -> None:
        """Waits until the last save is complete."""
        self._manager.close()

    def _restore(self, step: int, **items: Any) -> Any:
        try:
            return self._manager.restore(step, args=ocp.args.Composite(**items))
        except Exception as error:  # Orbax raises a bare Exception for unreadable arrays.
            raise UserError(
                f"Cannot read the checkpoint {self._directory / str(step)}"
                f" ({type(error).__name__}). Move it away to resume from the one before."
            ) from error


def _by_name(state: TrainState) -> dict[str, Any]:
    """Flat, so that the format does not depend on any library's container classes."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(state)
    }
