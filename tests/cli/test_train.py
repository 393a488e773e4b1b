"""The command as a user runs it, in processes of its own."""

import json
import re
import shutil
import signal
import time

import chex
import pytest

from mdajax import load_model
from mdajax.reporting.metrics import read_metrics
from tests.support import ROOT, folder_state, run_python, small_flags, start_python

STEPS = 100


@pytest.fixture(scope="module")
def command(cifar_dir):
    return "-m", "mdajax.main", *small_flags(cifar_dir, {"steps": STEPS})


@pytest.fixture(scope="module")
def unbroken(command, tmp_path_factory):
    home = tmp_path_factory.mktemp("unbroken")
    outcome = run_python(*command, cwd=home)
    assert outcome.returncode == 0, outcome.stderr
    (folder,) = (home / "runs").iterdir()
    return outcome, folder


def wait_for(process, condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def stop_midway(arguments, folder, number, **options):
    process = start_python(*arguments, **options)
    wait_for(process, lambda: (folder / "checkpoints/14").exists())
    if number == signal.SIGKILL:
        wait_for(process, lambda: any(folder.glob("checkpoints/*tmp*")))
    process.send_signal(number)
    return process, process.communicate(timeout=300)[1]


def curves(folder):
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [row | {"views_per_second": None} for row in rows]


def test_a_run_introduces_itself_and_prints_nothing_but_its_bar(unbroken):
    outcome, _ = unbroken
    headings = [line.split()[0] for line in outcome.stdout.splitlines()]
    assert headings[:4] == ["Devices", "Data", "Classes", "Model"]
    bar = r"Training +\d+% \d+/\d+, loss [\d.]+, beta [\d./]+, .*[\d,]+ images/s, \S+ left"
    assert not re.search(r"[\x00-\x09\x0b-\x1f]", outcome.stdout + outcome.stderr)
    assert all(re.fullmatch(bar, line) for line in outcome.stderr.strip("\n").splitlines())


@pytest.mark.parametrize(
    "number",
    [
        pytest.param(signal.SIGINT, marks=pytest.mark.slow),
        signal.SIGHUP,
        pytest.param(signal.SIGKILL, marks=pytest.mark.slow),
    ],
)
def test_a_stopped_run_ends_with_the_same_weights(command, unbroken, tmp_path, number):
    arguments = *command, f"--workdir={tmp_path}", "--config.checkpoint_every_steps=7"
    process, errors = stop_midway(arguments, tmp_path, number)
    if number != signal.SIGKILL:
        assert process.returncode == 128 + number
        assert errors.endswith("Run the same command to resume.\n")
    assert "Traceback" not in errors
    outcome = run_python(*arguments[:-1])
    assert "Resuming from step" in outcome.stdout, outcome.stderr
    weights = "model/weights.safetensors"
    assert (tmp_path / weights).read_bytes() == (unbroken[1] / weights).read_bytes()
    assert curves(tmp_path) == curves(unbroken[1])


@pytest.mark.slow
def test_a_finished_run_answers_without_jax_until_its_data_changes(cifar_dir, tmp_path):
    def train():
        outcome = run_python("-X", "importtime", "-m", "mdajax.main", *flags, cwd=tmp_path)
        return "already finished" in outcome.stdout, "| jax\n" in outcome.stderr.replace("  ", "")

    data = shutil.copytree(cifar_dir, tmp_path / cifar_dir.name)
    flags = small_flags(data, {"steps": STEPS})
    time.sleep(2)  # Files newer than that are not trusted to their times.
    assert [train(), train()] == [(False, True), (True, False)]
    with (data / "data_batch_1.bin").open("r+b") as file:
        file.write(bytes(9))
    assert train() == (False, True)


@pytest.mark.slow
def test_a_live_run_is_not_disturbed_by_a_second(command, tmp_path):
    process = start_python(*command, f"--workdir={tmp_path}")
    try:
        wait_for(process, (tmp_path / "metrics.jsonl").exists)
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.2)
        before = folder_state(tmp_path)
        second = run_python(*command, f"--workdir={tmp_path}")
        assert (second.returncode, second.stderr.count("\n")) == (2, 1)
        assert "still going" in second.stderr
        assert folder_state(tmp_path) == before
    finally:
        process.kill()
        process.communicate()


@pytest.mark.slow
def test_a_diverging_run_fails_with_advice(command, tmp_path):
    outcome = run_python(*command, f"--workdir={tmp_path}", "--config.optimizer.learning_rate=1e30")
    assert outcome.returncode == 1
    assert "lower optimizer.learning_rate" in outcome.stderr.splitlines()[-1]
    assert not (tmp_path / "result.json").exists()


@pytest.mark.slow
def test_a_run_from_eight_devices_goes_on_with_one(cifar_dir, tmp_path):
    settings = {"batch_size": 16, "steps": 60, "checkpoint_every_steps": 7}
    arguments = "-m", "mdajax.main", *small_flags(cifar_dir, settings), f"--workdir={tmp_path}"
    stop_midway(arguments, tmp_path, signal.SIGTERM, devices=8)
    outcome = run_python(*arguments, devices=1)
    assert "Resuming from step" in outcome.stdout, outcome.stderr
    assert json.loads((tmp_path / "result.json").read_text())["accuracy"] > 0.4


@pytest.mark.slow
def test_the_quickstart_reaches_88_percent(tmp_path):
    config = ROOT / "configs/quickstart.py"
    outcome = run_python("-m", "mdajax.main", f"--config={config}", cwd=tmp_path)
    assert outcome.returncode == 0, outcome.stderr
    (result,) = tmp_path.glob("runs/*/result.json")
    assert json.loads(result.read_text())["accuracy"] >= 0.88


@pytest.mark.slow
def test_the_number_of_devices_changes_a_run_by_rounding_only(cifar_dir, tmp_path):
    settings = {"augmentations": "mixup,teachaugment", "steps": 2, "model.shared_blocks": 3}
    settings |= {"batch_size": 10}
    settings |= {"teachaugment.n_inner": 1, "teachaugment.snapshot_share": 1e-9}  # Step 2 replays.
    flags, models = small_flags(cifar_dir, settings), []
    for count in 1, 3:  # Which divides neither the batch nor an image.
        folder = tmp_path / str(count)
        outcome = run_python("-m", "mdajax.main", *flags, f"--workdir={folder}", devices=count)
        assert outcome.returncode == 0, outcome.stderr
        first, second, _ = read_metrics(folder)
        terms = {name: value for name, value in second.items() if name.startswith("view1/")}
        assert terms["view1/colour_loss"] > 0
        models.append((load_model(folder).variables, first["fit"], second["fit"], terms))
    # Runs can agree to 1e-7. Where rounding tips a ReLU or a pixel, weights move by about 2e-4.
    chex.assert_trees_all_close(*models, atol=5e-4)


@pytest.mark.slow
def test_no_console_stops_a_run(command, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    process = start_python(*command, f"--workdir={tmp_path / '猫'}", shell="exec 2>&-")
    assert any("\\u732b" in line for line in process.stdout)
    process.stdout.close()
    assert process.wait(300) == 0
    assert (tmp_path / "猫/result.json").exists()


def test_a_disk_without_room_gets_one_line_and_leaves_no_half_written_file(command, tmp_path):
    outcome = run_python(*command, f"--workdir={tmp_path}", shell="ulimit -f 50")
    (line,) = (line for line in outcome.stderr.splitlines() if not line.startswith("Training"))
    assert (outcome.returncode, line.split(": ")[1]) == (1, f"{tmp_path}/checkpoints/{STEPS}")
    assert not list((tmp_path / "checkpoints").iterdir())
