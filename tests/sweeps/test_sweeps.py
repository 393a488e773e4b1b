import csv
import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from mdajax import load_config, notebook
from mdajax.cli import commands
from mdajax.config.fields import from_fields, to_fields
from mdajax.runs.build import build_experiment
from mdajax.runs.folder import Claim
from mdajax.runs.identity import describe
from mdajax.sweeps import runner, tables
from mdajax.sweeps.jobs import Job, plan_sweep
from mdajax.sweeps.papers import PAPER_PLANS
from tests.support import folder_state, run_python, small_flags, write_photos


@pytest.fixture
def sweep(tmp_path, monkeypatch, capsys):

    def run(*flags):
        code = commands.main(["sweep", f"--workdir={tmp_path}", *flags])
        return code, *capsys.readouterr()

    return run


def jobs_of(plan, **options):
    return plan_sweep(plan, Path(), **{"overrides": {}} | options).jobs


def read_table(path):
    return {(r["row"], r["column"]): r for r in csv.DictReader(path.read_text().splitlines())}


@pytest.mark.parametrize(
    ("plan", "count"),
    {"table1": 231, "table2": 7, "table3": 6, "table4": 12, "table5": 24, "figure3": 15}.items(),
)
def test_a_plan_has_one_job_for_each_run_of_the_paper(plan, count):
    assert len(jobs_of(plan)) == count


def test_plans_share_their_common_runs():
    (ours,) = jobs_of("table1", rows=["cifar100/wrn28_2"], columns=["multi_da"], seeds=[0])
    assert ours.fields == to_fields(load_config("cifar"))
    assert all(ours in jobs_of(plan) for plan in ("table4", "table5", "table6", "figure3"))
    assert set(jobs_of("table3")) < set(jobs_of("table2"))


def test_table1s_last_row_is_the_tiny_imagenet_config():
    (job,) = jobs_of("table1", rows=["tiny*"], columns=["multi_da"], seeds=[0])
    shipped = to_fields(load_config("tiny_imagenet"))
    assert all(job.fields[k] == v for k, v in shipped.items() if k != "eval_every_steps")


def test_each_published_mce_is_the_mean_of_its_column():
    figures = np.array([float(cell.published) for cell in PAPER_PLANS["table3"].cells])
    mce, *corruptions = figures.reshape(14, 6)
    np.testing.assert_allclose(np.mean(corruptions, 0), mce, atol=0.06)


def test_a_budget_in_steps_is_equal_in_views():
    overrides = {"steps": 12, "augmentations": "mixup,cutmix", "selection.head": 1}
    jobs = jobs_of("compare", config="quickstart", overrides=overrides, seeds=[0], budget=0.5)
    assert [job.fields["steps"] for job in jobs] == [6, 6, 6, 6, 6, 3]


def test_shards_list_every_job_once_and_a_dry_run_writes_nothing(sweep, tmp_path):
    def listed(*flags):
        return sweep("--plan=table6", "--dry-run", "--config.data.dir=a b;c", *flags)[1]

    whole = listed().splitlines()[1:]
    parts = [line for i in range(5) for line in listed(f"--shard={i}/5").splitlines()[1:]]
    assert sorted(parts) == sorted(whole)
    assert len(set(whole)) == 24
    assert "--config.data.dir=a b;c" in shlex.split(whole[0])
    assert not list(tmp_path.iterdir())


def test_tables_hold_the_statistics_the_labels_and_the_failures(sweep, tmp_path, monkeypatch):
    errors, calls = {"randaugment": 0.3, "mixup": 0.2, "cutmix": 0.4}, []

    def pretend_to_train(command):
        flags = dict(flag.split("=") for flag in command[1:])
        calls.append(flags)
        error = errors.get(flags["--config.augmentations"])
        if error:
            accuracy = 1 - error - 0.02 * int(flags.get("--config.seed", 0))
            folder = Path(flags["--workdir"])
            folder.mkdir(parents=True)
            (folder / "result.json").write_text(json.dumps({"accuracy": accuracy, "split": "test"}))
        return bool(error)

    monkeypatch.setattr(runner, "_succeeds", pretend_to_train)
    monkeypatch.setattr(Job, "is_trained", Job.outcome)
    flags = "--plan=table1", "--rows=cifar100/wrn28_2", "--columns=none,*ix*,rand*", "--budget=0.01"
    code, _, complaint = sweep(*flags)
    assert (code, len(calls), calls[0]["--config.epochs"]) == (1, 12, "6.0")
    assert "3 of 12 jobs failed" in complaint
    markdown = (tmp_path / "table1.md").read_text()
    assert "| failed (paper: 24.2 ± 0.2) | 32.00 ± 2.00 (paper: 20.5 ± 0.2) |" in markdown
    assert "| 22.00 ± 2.00 (paper: 20.5 ± 0.2) |\n" in markdown
    assert all(text in markdown for text in ("(shortened)", "epochs=6.0", "Chosen on test error"))
    best = read_table(tmp_path / "table1.csv")["cifar100/wrn28_2", "Best Single DA*"]
    assert (best["mean"], best["shortened"]) == ("22.0", "True")
    assert (tmp_path / "table1.png").read_bytes().startswith(b"\x89PNG")
    sweep(*flags)
    assert [flags["--config.augmentations"] for flags in calls[12:]] == ["none"] * 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--plan=table7", "table1"),
        ("--plan=compare", "needs --config"),
        ("--plan=table1 --rows=wrn", "cifar100/wrn28_2"),
        ("--plan=table1 --config.model.name=wrn10_1", "varies model.name"),
        ("--plan=table4 --config.model.name=wrn", "Unknown model.name"),
        ("--plan=table4 --config.data.dir=nowhere", "does not exist"),
        ("--plan=table4 --shard=4/4", "INDEX/COUNT"),
        ("--plan=table4 --seeds=a", "whole numbers"),
        ("--plan=table4 --budget=0", "--budget"),
        ("--vary=epochs=1,2", "needs --config"),
        ("--config=cifar --vary=epoch=1,2", "Did you mean 'epochs'"),
        ("--config=cifar --vary=epochs=1,2 --config.epochs=3", "varies epochs"),
        ("--config=cifar --vary=augmix.width=1,2", "very same run"),
        ("--plan=table3", "--corruptions"),
    ],
)
def test_bad_input_is_refused_before_any_job(sweep, flags, message):
    code, output, errors = sweep(*flags.split())
    assert (code, output, errors.count("\n")) == (2, "", 1)
    assert message in errors


@pytest.mark.slow
def test_a_real_sweep_runs_and_is_then_skipped(cifar_dir, tmp_path):
    command = "-m", "mdajax", "sweep", "--plan=compare", f"--workdir={tmp_path}", "--seeds=0"
    flags = *small_flags(cifar_dir), "--rows=baseline2,multi_da"
    outcome = run_python(*command, *flags)
    assert outcome.returncode == 0, outcome.stderr
    table = read_table(tmp_path / "compare.csv")
    assert [(row["runs"], row["views"]) for row in table.values()] == [("1", "240")] * 2
    before = folder_state(tmp_path / "runs")
    assert run_python(*command, *flags).stdout.count("already finished") == 2
    assert folder_state(tmp_path / "runs") == before


def finish(job, **result):
    job.folder.mkdir(parents=True)
    (job.folder / "result.json").write_text(json.dumps({"split": "test", **result}))


def test_the_reproduction_reports_every_head_of_one_run(tmp_path):
    plan = plan_sweep("reproduce", tmp_path, overrides={})
    multi_da, _ = plan.jobs
    assert multi_da.fields == to_fields(load_config("cifar"))
    finish(multi_da, accuracy=0.8, head_accuracies=[0.8, 0.7, 0.9])
    means = [entry.mean for entry in tables.collect(plan)]
    assert means == pytest.approx([20, 20, 30, 10, None])


@pytest.mark.parametrize(("name", "flag"), [("silent", "reduction=mean"), ("beyond", "trivial")])
def test_variants_are_chosen_on_validation_data_alone(tmp_path, name, flag):
    plan = plan_sweep(name, tmp_path, overrides={})
    for i, job in enumerate(plan.jobs):
        finish(job, accuracy=float(i != 1), validation_accuracies=[0.5 + 0.1 * (i == 1), 1])
    page = tables.to_markdown(plan, tables.collect(plan))
    command = page.splitlines()[-1]
    assert "on validation data" in page
    assert flag in command
    assert "validation_share" not in command


def test_budgets_give_every_method_the_same_epochs():
    jobs = jobs_of(
        "budgets", config="cifar", overrides={"batch_size": 32, "epochs": 150}, seeds=[0]
    )
    assert [job.fields["epochs"] for job in jobs] == list(np.repeat([1.5, 5, 15, 50, 150], 3))
    assert [job.fields["batch_size"] for job in jobs[:3]] == [32, 32, 11]


def test_a_job_is_the_run_that_any_interface_finds_until_its_photos_change(tmp_path, monkeypatch):
    def job():
        overrides = {"data.dir": str(tmp_path / "photos"), "model.pretrained": ""}
        return jobs_of("compare", config="folder", overrides=overrides, seeds=[0])[-1]

    monkeypatch.chdir(write_photos(tmp_path / "photos", {"a": 9, "b": 9}).parent)
    first = job()
    assert first.fields["augmentations"] == "randaugment,mixup,cutmix"
    config = from_fields(first.fields)
    with Claim(first.folder, describe(build_experiment(config))).held():
        assert job().folder == first.folder
        assert notebook.workdir_for(config) == first.folder
    write_photos(tmp_path / "photos", {"a": 1}, seed=1)
    assert job().folder != first.folder


def test_tables_replace_only_tables_and_keep_settings_as_text(sweep, tmp_path):
    flags = "--plan=table4", "--tables-only", "--config.model.pretrained=`<b>\n<i>"
    (tmp_path / "table4.md").write_text("# My notes")
    assert (sweep(*flags)[0], (tmp_path / "table4.md").read_text()) == (2, "# My notes")
    assert (sweep(*flags, "--force")[0], sweep(*flags)[0]) == (0, 0)
    assert "`` model.pretrained=`<b> <i> ``" in (tmp_path / "table4.md").read_text()


def test_varying_fields_gives_a_job_for_every_combination(sweep):
    varied = "--vary=epochs=5,900", "--vary=augmentations=mixup,mixup+cutmix"
    _, *jobs = sweep("--config=cifar", *varied, "--seeds=0", "--dry-run")[1].splitlines()
    assert len(set(jobs)) == 4
    assert {"--config.epochs=900.0", "--config.augmentations=mixup,cutmix"} < {*jobs[-1].split()}
