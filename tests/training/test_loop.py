import os
import signal
from functools import partial

import chex
import jax.numpy as jnp
import optax
import pytest

from mdajax import augment
from mdajax.errors import Interrupted, RunFailed, UserError
from mdajax.training import checkpoints, loop, memory
from mdajax.training.loop import Cadence, train
from mdajax.training.state import initial_state
from tests.training.recipes import (
    SIZE,
    adversarial_tint,
    batches_for,
    on_devices,
    recipe_of,
    unchanged,
)


class Recorder:
    def __init__(self, signal_at=None):
        self.steps, self.evaluations, self.signal_at = [], [], signal_at

    def on_step(self, step, metrics, seconds):
        self.steps.append(step)
        if step == self.signal_at:
            os.kill(os.getpid(), signal.SIGTERM)

    def evaluate(self, state):
        self.evaluations.append(state.step)


def run(recipe, folder, cadence, observer=None):
    start = checkpoints.restore(folder, initial_state(recipe, 0, SIZE))
    observer = observer or Recorder()
    batches, save = (
        batches_for(recipe, int(start.state.step), cadence.steps_per_call > 1),
        partial(checkpoints.save, folder),
    )
    hooks = {"on_step": observer.on_step, "evaluate": observer.evaluate, "save": save}
    return train(on_devices(recipe), start, batches, cadence, **hooks).state


def saved_steps(folder):
    return sorted(int(path.name) for path in folder.iterdir())


def test_a_run_stopped_mid_epoch_resumes_exactly_with_its_learned_augmenter(tmp_path):
    recipe, cadence = recipe_of(augment.mixup, adversarial_tint(period=3)), Cadence(10)
    unbroken = run(recipe, tmp_path / "unbroken", cadence)
    before, after, handler = Recorder(signal_at=4), Recorder(), signal.getsignal(signal.SIGTERM)
    with pytest.raises(Interrupted, match="step 5"):
        run(recipe, tmp_path / "broken", cadence, before)
    assert signal.getsignal(signal.SIGTERM) == handler
    chex.assert_trees_all_equal(run(recipe, tmp_path / "broken", cadence, after), unbroken)
    assert before.steps + after.steps == list(range(1, 11))
    assert unbroken.augmenters[1]["updates"] == 4


@pytest.mark.slow
def test_several_steps_a_call_stop_where_due_and_resume_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SECONDS_A_CALL", 1e9)
    recipe = recipe_of(augment.mixup, adversarial_tint(period=7))
    cadence, recorder = Cadence(20, evaluate_every=9, steps_per_call=5), Recorder()
    unbroken = run(recipe, tmp_path / "unbroken", cadence, recorder)
    assert (recorder.steps, recorder.evaluations) == ([1, 6, 7, 9, 14, 18, 20], [9, 18])
    with pytest.raises(Interrupted, match="step 1"):
        run(recipe, tmp_path / "broken", cadence, Recorder(signal_at=1))
    chex.assert_trees_all_equal(run(recipe, tmp_path / "broken", cadence), unbroken)
    chex.assert_trees_all_close(run(recipe, tmp_path / "singly", Cadence(20)), unbroken, atol=1e-4)


def test_divergence_within_a_call_names_its_step(tmp_path):
    optimizer = optax.sgd(lambda count: jnp.where(count == 3, jnp.nan, 0.1))
    with pytest.raises(RunFailed, match="loss at step 5"):
        run(recipe_of(unchanged, optimizer=optimizer), tmp_path, Cadence(30, steps_per_call=9))


def test_pauses_come_when_due_and_leave_the_result_alone(tmp_path):
    recipe, recorder = recipe_of(unchanged), Recorder()
    paused = run(recipe, tmp_path / "steps", Cadence(9, evaluate_every=3, save_every=4), recorder)
    timed = run(recipe, tmp_path / "time", Cadence(9, save_every_seconds=1e-9))
    assert recorder.evaluations == [3, 6]
    assert saved_steps(tmp_path / "steps") == saved_steps(tmp_path / "time") == [8, 9]
    chex.assert_trees_all_equal(paused, timed)


@pytest.mark.parametrize(("poisoned", "found"), [(5, "loss at step 6"), (6, "weights at step 6")])
def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoints(tmp_path, poisoned, found):
    optimizer = optax.sgd(lambda count: jnp.where(count + 1 == poisoned, jnp.nan, 0.1))
    with pytest.raises(RunFailed, match=found):
        run(recipe_of(unchanged, optimizer=optimizer), tmp_path, Cadence(10, save_every=2))
    assert saved_steps(tmp_path) == [2, 4]


def test_a_compiled_step_that_cannot_fit_is_refused_before_it_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 1000)
    with pytest.raises(UserError, match="micro_batches"):
        run(recipe_of(unchanged), tmp_path, Cadence(1), recorder := Recorder())
    assert not recorder.steps
