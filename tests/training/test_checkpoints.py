import errno
import shutil

import chex
import jax
import numpy as np
import pytest

from mdajax import UserError
from mdajax.training import checkpoints
from mdajax.training.state import Snapshot, initial_state
from tests.support import tiny_model
from tests.training.recipes import SIZE, recipe_of, unchanged


def state_of(seed, **changes):
    return jax.device_get(initial_state(recipe_of(unchanged, **changes), seed, SIZE))


def save(folder, step):
    snapshot = Snapshot(state_of(seed=step)._replace(step=np.array(step, np.int32)), 1.5)
    checkpoints.save(folder, snapshot)
    return snapshot


def resume(folder, **changes):
    return checkpoints.restore(folder, state_of(0, **changes))


def test_a_half_written_checkpoint_is_passed_over(tmp_path):
    complete = save(tmp_path, 1)
    shutil.copytree(tmp_path / "1/about", tmp_path / "2.orbax-checkpoint-tmp/about")
    chex.assert_trees_all_equal(resume(tmp_path), complete)
    again = save(tmp_path, 2)
    chex.assert_trees_all_equal(resume(tmp_path), again)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Orbax's reads.
def test_a_flipped_bit_anywhere_never_gives_other_weights(tmp_path, capsys):
    earlier, later = save(tmp_path / "whole", 1), save(tmp_path / "whole", 2)
    files = [path for path in (tmp_path / "whole/2").rglob("*") if path.is_file()]
    for i, path in enumerate(files):
        folder = shutil.copytree(tmp_path / "whole", tmp_path / str(i))
        content = bytearray(path.read_bytes() or b" ")
        content[len(content) // 2] ^= 1
        (folder / path.relative_to(tmp_path / "whole")).write_bytes(content)
        restored = resume(folder)
        is_noticed = "is damaged" in capsys.readouterr().out
        chex.assert_trees_all_equal(restored, earlier if is_noticed else later)
        if is_noticed:
            chex.assert_trees_all_equal(save(folder, 2), resume(folder))
    assert len(list(tmp_path.glob("*/2.damaged*"))) > 2


def test_with_every_checkpoint_damaged_the_run_starts_again(tmp_path, capsys):
    save(tmp_path, 1)
    shutil.rmtree(tmp_path / "1/state")
    assert resume(tmp_path).state.step == 0
    assert "from the start" in capsys.readouterr().out


def test_on_a_full_disk_the_older_checkpoint_makes_room_and_the_latest_stays(tmp_path, monkeypatch):
    def write_if_room(path, *contents, write=checkpoints._write):
        if len(list(tmp_path.iterdir())) >= room:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, *contents)

    monkeypatch.setattr(checkpoints, "_write", write_if_room)
    room = 2
    *_, latest = (save(tmp_path, step) for step in (1, 2, 3))
    room = 1
    with pytest.raises(OSError, match="No space"):
        save(tmp_path, 4)
    chex.assert_trees_all_equal(resume(tmp_path), latest)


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
