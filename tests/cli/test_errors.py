import os

import jax
import pytest

from mdajax import caches, load_config
from mdajax.cli import commands
from mdajax.cli.flags import COMMON_FIELDS
from mdajax.config.fields import all_settings, to_fields
from tests.support import run_python, small_flags


@pytest.fixture(autouse=True)
def _leave_this_process_alone(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--config.epoch=3", "Did you mean 'epochs'"),
        ("--config.model.nmae wrn10_1", "Did you mean 'model.name'"),
        ("--config.augmentations=mixup,cutmx", "Did you mean 'cutmix'"),
        ("--config.augmentations=", "Unknown augmentation ''"),
        ("--config.method=baseline3", "baseline1, baseline2"),
        ("--config.data.name=cifar", "Unknown data.name"),
        ("--config.data.dir=nowhere", "nowhere does not exist"),
        ("--config.data.name=cifar100", "Found no CIFAR-100"),
        ("--config.model.name=wrn11_1", "depth of 10, 16"),
        ("--config.model.shared_blocks=4", "from -1 to 3"),
        ("--config.randaugment.magnitude=-1", "randaugment.magnitude must be from 0 to 10"),
        ("--config.mixup.alpha=-1", "mixup.alpha must be at least"),
        ("--config.optimizer.learning_rate=nan", "optimizer.learning_rate"),
        ("--config.optimizer.learning_rate=inf", "optimizer.learning_rate"),
        ("--config.batch_size=big", "batch_size must be a whole number"),
        ("--config.loss.name=multi", "Did you mean 'multi_da'"),
        ("--config.model.pretrained=auto", "from scratch"),
        ("--config.batch_size=104", "more than the 100 training examples"),
        ("--config.steps=0 --config.epochs=0.1", "gives 0 steps"),
        ("--config.micro_batches=3", "multiple of micro_batches=3"),
        ("--config.data.name=folder", "at least two folders"),
        ("--config.data.name=imagenet2012", "train/CLASS/"),
        ("--config.data.name=tiny_imagenet", "wnids.txt"),
        ("--config.data.name=tfds:hub:x", "not a data set's name"),
        ("--num-processes=2", "--coordinator=HOST:PORT"),
        ("--config.selection.head=3", "from 0 to 2"),
        ("--config.crop.flip maybe", "true or false"),
        ("--config.platform=tpu", "JAX found 4 x cpu"),
        ("--config=missing.py", "quickstart"),
        ("--config.seed", "needs a value"),
        ("--epochs=3", "Did you mean '--config.epochs'"),
        ("--wrkdir=out", "Did you mean '--workdir'"),
        ("--workdir=gs://bucket/run", "not at gs://"),
        ("stray", "'stray'"),
    ],
)
def test_bad_input_gets_one_line_before_anything_compiles(
    cifar_dir, tmp_path, capsys, caplog, flags, message
):
    with jax.log_compiles():
        assert commands.main(["train", *small_flags(cifar_dir), *flags.split()]) == 2
    output, errors = capsys.readouterr()
    assert (output, errors.count("\n")) == ("", 1)
    assert message in errors
    assert "Compiling" not in caplog.text
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("arguments", "message"), [("trian", "'train'"), ("train", "--config")])
def test_a_wrong_command_is_explained(capsys, arguments, message):
    assert commands.main([arguments]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("command", commands.COMMANDS)
def test_help_fits_a_screen_and_leads_with_examples(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert commands.main([]) == 0
    assert f"\n  {command} " in capsys.readouterr().out
    with pytest.raises(SystemExit, match="0"):
        commands.main([command, "--help"])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 50
    assert "examples:" in lines[:6]


def test_help_and_usage_errors_load_no_jax():
    script = """
import contextlib, sys
from mdajax.cli import commands
for arguments in [], ["train", "--epoch=3"], *([c, "--help"] for c in commands.COMMANDS):
    with contextlib.suppress(SystemExit):
        commands.main(arguments, is_own_process=True)
sys.exit("jax" in sys.modules)
"""
    assert run_python("-c", script).returncode == 0


def test_the_defaults_in_the_help_are_the_recipes_own():
    recipes = [to_fields(load_config(name)) for name in ("folder", "cifar")]
    for name, shown in COMMON_FIELDS.items():
        for text, fields in zip(shown, recipes, strict=True):
            assert text.partition("(")[0].strip() == str(fields[name]).removesuffix(".0")


def test_one_flag_lists_every_field_with_its_value(capsys):
    assert commands.main(["train", "--config=fast", "--config.seed=7", "--fields"]) == 0
    flags = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert len(flags) == len(all_settings())
    assert {"--config.seed=7", "--config.optimizer.name=muon"} < set(flags)


def test_the_cache_keeps_the_newest_programs_within_its_limit(tmp_path):
    for age in range(5):
        (tmp_path / str(age)).write_bytes(bytes(10))
        os.utime(tmp_path / str(age), (100 - age,) * 2)
    caches.trim(tmp_path, 25)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "1"]
