import dataclasses
import re

import pytest

from mdajax.cli import commands
from mdajax.runs import check, placement

QUICK = ["check", "--config.model.name=wrn10_1", "--config.batch_size=8"]


@pytest.fixture(autouse=True)
def _briefly(monkeypatch):
    monkeypatch.setattr(check, "_TIMED_SECONDS", 0.1)
    monkeypatch.setattr("mdajax.cli.check.use_every_core", lambda: None)


@pytest.mark.slow
def test_a_sound_machine_passes(capsys, monkeypatch):
    monkeypatch.delitem(check._METHODS, "baseline1")
    monkeypatch.delitem(check._METHODS, "baseline2")
    assert commands.main(QUICK) == 0
    output = capsys.readouterr().out
    assert output.count("agrees with") == 2
    assert re.search(r"Speed +[1-9].*\nHost .*\nFull run .*\nAll checks passed", output)


@pytest.mark.slow
def test_a_machine_that_computes_something_else_fails(capsys, monkeypatch):
    def faulty(experiment, placed=placement.placed_recipe):
        return dataclasses.replace(placed(experiment), label_smoothing=0.9)

    monkeypatch.setattr(placement, "placed_recipe", faulty)
    monkeypatch.setattr(check, "_METHODS", {"multi_da": {}})
    monkeypatch.setattr(check, "_speed", lambda *_: ())
    assert commands.main(QUICK) == 1
    assert "checks failed: multi_da" in capsys.readouterr().err
