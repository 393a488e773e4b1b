import json

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mdajax.reporting.metrics import MetricsLog


def record(folder, steps, loss):
    log = MetricsLog(folder, steps[0] - 1)
    for step in steps:
        log.write(step, {"loss": np.float32(loss), "beta": np.array([0.25, 0.5])})


def test_steps_trained_again_replace_their_old_rows(tmp_path):
    record(tmp_path, [1, 2, 3], loss=9)
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 4, "lo')
    record(tmp_path, [3, 4], loss=5)
    expected = [(1, 9), (2, 9), (3, 5), (4, 5)]
    rows = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    assert [(row["step"], row["loss"]) for row in rows] == expected
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [(event.step, event.value) for event in events.Scalars("loss")] == expected
    assert events.Scalars("beta/1")[0].value == 0.5


def test_tensorboard_is_optional(tmp_path, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    record(tmp_path, [1], loss=1)
    assert [path.name for path in tmp_path.iterdir()] == ["metrics.jsonl"]
