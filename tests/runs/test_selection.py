import json

import numpy as np
import pytest

from mdajax import train_and_evaluate
from mdajax.runs import results
from mdajax.runs.build import build_experiment
from mdajax.runs.selection import selection_trials
from tests.support import folder_state, small_config

SETTINGS = {"selection.runs": 2, "augmentations": "none,mixup", "steps": 10}


def test_trials_share_one_split_and_never_see_test_data(cifar_dir):
    first, second = selection_trials(build_experiment(small_config(cifar_dir, SETTINGS)))
    assert list(first.dataset.splits) == ["train", "validation"]
    assert len(first.dataset.train) == pytest.approx(80, abs=2)
    assert first.dataset.fingerprint == second.dataset.fingerprint
    assert (first.config.steps, first.config.seed, second.config.seed) == (8, 1, 2)


@pytest.mark.slow
def test_the_best_mean_picks_the_head_even_after_an_interruption(cifar_dir, tmp_path, monkeypatch):
    config, export = small_config(cifar_dir, SETTINGS), results.export

    def stop_in_the_second_trial(experiment, *arguments):
        if experiment.config.seed == 2:
            raise KeyboardInterrupt
        export(experiment, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(results, "export", stop_in_the_second_trial)
        with pytest.raises(KeyboardInterrupt):
            train_and_evaluate(config, tmp_path)
    # Head 1 is made to lead on average, whatever the second trial gives.
    path = tmp_path / "selection/run0/result.json"
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"validation_accuracies": [0.0, 1.0]})
    )
    before = folder_state(path.parent)
    result = train_and_evaluate(config, tmp_path)
    assert folder_state(path.parent) == before
    second = json.loads((tmp_path / "selection/run1/result.json").read_text())
    assert second["split"] == "validation"
    expected = np.add([0, 1], second["validation_accuracies"]) / 2
    np.testing.assert_allclose(result["selection_accuracies"], expected)
    assert (result["head"], result["split"], result["steps"]) == (1, "test", 10)


@pytest.mark.parametrize(
    ("selected", "validated", "head"),
    [(None, None, 2), (None, [0.1, 0.3, 0.2], 1), ([0.5, 0.1, 0.1], [0.1, 0.3, 0.2], 0)],
)
def test_selection_runs_come_before_validation_and_that_before_the_config(
    selected, validated, head
):
    assert results._choose_head(2, selected, validated)[0] == head
