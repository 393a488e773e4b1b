"""A user's own loss, beta rule, optimiser and schedule, as in docs/changing-the-method.md."""

import csv
import json

import numpy as np
import pytest

import mdajax
from mdajax import UserError, notebook
from mdajax.cli.commands import main
from mdajax.reporting.metrics import read_metrics
from tests.support import ROOT, run_python

LEARNED_BETA = ROOT / "examples/learned_beta.py"
CONFIG_FILE = f"""
import runpy
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import optax

import mdajax

PARTS = runpy.run_path({str(ROOT / "examples/own_parts.py")!r})

def scaled(logits, labels, beta, *, factor=1.0, heads=(0, 1)):
    losses = factor * mdajax.multi_da_loss(logits, labels, beta)
    return losses, {{"given_factor": factor, "last_head": heads[-1]}}

class Norm(NamedTuple):
    metrics: dict

def watched(learning_rate, weight_decay, *, eps=1e-8):
    def update(updates, state, params):
        return updates, Norm({{"gradient_norm": optax.tree.norm(updates)}})

    norm = optax.GradientTransformation(lambda _: Norm({{"gradient_norm": jnp.zeros(())}}), update)
    return optax.chain(norm, optax.adamw(learning_rate, eps=eps, weight_decay=weight_decay))

def net(num_classes, *, width=8):
    return partial(PARTS["Downsample"], width), partial(mdajax.layers.Classifier, num_classes)

def get_config():
    PARTS["get_config"]()
    runpy.run_path({str(LEARNED_BETA)!r})["get_config"]()
    mdajax.register_loss("scaled", scaled)
    mdajax.register_optimizer("watched", watched)
    mdajax.register_schedule("falling", lambda learning_rate, steps, *, end=0.0:
        optax.linear_schedule(learning_rate, end, steps))
    mdajax.register_backbone("net", net)
    config = PARTS["get_config"]()
    config.loss.name, config.beta.schedule, config.model.name = "scaled", "learned", "net"
    config.optimizer.name, config.optimizer.schedule = "watched", "falling"
    config.steps, config.log_every_steps, config.micro_batches = 40, 10, 2
    return config
"""


@pytest.fixture
def config_file(tmp_path):
    (tmp_path / "mine.py").write_text(CONFIG_FILE)
    return tmp_path / "mine.py"


@pytest.mark.slow
def test_every_part_takes_its_options_from_flags_and_logs_its_metrics(config_file, tmp_path):
    options = "scaled.factor=0.5", "scaled.heads=(3,4)", "falling.end=0.02", "net.width=5"
    flags = [f"--config.{option}" for option in (*options, "learned.rate=0.1")]
    assert main(["train", f"--config={config_file}", f"--workdir={tmp_path / 'run'}", *flags]) == 0
    first, *_, last, _ = read_metrics(tmp_path / "run")
    assert (last["given_factor"], last["last_head"]) == (0.5, 4)
    assert last["learning_rate"] == pytest.approx(0.1 - 0.08 * 39 / 40)
    assert last["gradient_norm"] > 0
    assert np.all(np.abs(first["beta_gradient"]) > 0)
    assert np.all(np.abs(np.subtract(last["beta"], first["beta"])) > 0.05)
    report = (tmp_path / "run/report.html").read_text()
    assert all(name in report for name in ("given_factor", "beta_gradient", "gradient_norm"))
    model = mdajax.load_model(tmp_path / "run")
    assert model.variables["params"]["stem"]["Conv_0"]["kernel"].shape[-1] == 5


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("factor * mdajax", "2 * factor * mdajax"),
        ("losses = factor", "losses = (len(labels[0]) // 8) * factor"),
        ("eps=eps", "eps=2 * eps"),
        ("end, steps)", "end, steps // 2)"),
    ],
)
def test_an_edited_part_makes_another_run(config_file, old, new):
    before = notebook.workdir_for(mdajax.load_config(config_file))
    assert notebook.workdir_for(mdajax.load_config(config_file)) == before
    config_file.write_text(CONFIG_FILE.replace(old, new))
    assert notebook.workdir_for(mdajax.load_config(config_file)) != before


def test_a_wrong_part_is_named_with_its_right_form(config_file, tmp_path):
    config = mdajax.load_config(config_file)
    mdajax.register_loss("scaled", lambda logits, labels, beta: logits.mean())
    with pytest.raises(UserError, match=r"scaled must give.*\[N, B\] losses"):
        mdajax.train_and_evaluate(config, tmp_path / "run")
    with pytest.raises(UserError, match="own names"):
        mdajax.register_beta("adaptive", mdajax.adaptive_beta)


@pytest.mark.slow
def test_the_guides_sweep_compares_the_learned_beta_with_the_papers(tmp_path):
    guide = (ROOT / "docs/changing-the-method.md").read_text()
    assert LEARNED_BETA.read_text() in guide
    assert len(LEARNED_BETA.read_text().splitlines()) < 40
    flags = f"--config={LEARNED_BETA}", "--vary=beta.schedule=adaptive,learned", "--seeds=0"
    outcome = run_python("-m", "mdajax", "sweep", *flags, "--budget=0.2", f"--workdir={tmp_path}")
    assert outcome.returncode == 0, outcome.stderr
    rows = list(csv.DictReader((tmp_path / "beta_schedule.csv").read_text().splitlines()))
    assert [row["row"] for row in rows] == ["beta.schedule=adaptive", "beta.schedule=learned"]
    assert all(float(row["mean"]) < 50 for row in rows)
    betas = [json.loads(path.read_text())["beta"] for path in tmp_path.glob("runs/*/result.json")]
    assert not np.allclose(*betas, atol=0.01)
