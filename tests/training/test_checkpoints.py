import contextlib
import shutil

import chex
import jax
import numpy as np
import pytest

from mdajax import UserError
from mdajax.training import checkpoints
from mdajax.training.checkpoints import Checkpoints, Snapshot
from mdajax.training.state import initial_state
from tests.support import tiny_model
from tests.training.recipes import SIZE, recipe_of, unchanged


def state_of(seed, **changes):
    return jax.device_get(initial_state(recipe_of(unchanged, **changes), seed, SIZE))


def save(folder, step):
    snapshot = Snapshot(state_of(seed=step)._replace(step=np.array(step, np.int32)), 1.5)
    with contextlib.closing(Checkpoints(folder)) as store:
        store.save(snapshot)
    return snapshot


def resume(folder, **changes):
    with contextlib.closing(Checkpoints(folder)) as store:
        return store.resume(state_of(0, **changes))


def test_a_half_written_checkpoint_is_passed_over(tmp_path):
    complete = save(tmp_path, 1)
    shutil.copytree(tmp_path / "1/about", tmp_path / "2.orbax-checkpoint-tmp/about")
    chex.assert_trees_all_equal(resume(tmp_path), complete)
    again = save(tmp_path, 2)
    chex.assert_trees_all_equal(resume(tmp_path), again)


def test_a_damaged_checkpoint_is_named_and_the_one_before_still_opens(tmp_path):
    earlier, _ = save(tmp_path, 1), save(tmp_path, 2)
    for path in (tmp_path / "2/state/d").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UserError, match=r"Cannot read the checkpoint .*2"):
        resume(tmp_path)
    shutil.rmtree(tmp_path / "2")
    chex.assert_trees_all_equal(resume(tmp_path), earlier)


def test_another_models_checkpoint_is_refused(tmp_path):
    save(tmp_path, 1)
    with pytest.raises(UserError, match="another model"):
        resume(tmp_path, model=tiny_model(1, num_classes=5))


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT_VERSION", checkpoints.FORMAT_VERSION + 1)
        save(tmp_path, 1)
    with pytest.raises(UserError, match="newer mdajax"):
        resume(tmp_path)
