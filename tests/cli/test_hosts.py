"""Two real processes on loopback, against one process with as many devices."""

import signal
import socket

import numpy as np
import pytest
import safetensors.numpy

from tests.cli.test_train import curves, wait_for
from tests.support import run_python, small_flags, start_python, write_photos

pytestmark = pytest.mark.slow


def start_hosts(flags, folder, second_flags=()):
    """The second host has a folder of its own, as it would without a shared disk."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--num-processes=2"
    own_flags = [f"--workdir={folder}"], [f"--workdir={folder}-unused", *second_flags]
    return [
        start_python("-m", "mdajax.main", *flags, *meeting, f"--process-id={i}", *own, devices=2)
        for i, own in enumerate(own_flags)
    ]


def finish(hosts):
    try:
        return [(*host.communicate(timeout=300), host.returncode) for host in hosts]
    finally:
        for host in hosts:
            host.kill()


def weights(folder):
    arrays = safetensors.numpy.load_file(folder / "model/weights.safetensors")
    return np.concatenate([arrays[name].ravel() for name in sorted(arrays)])


@pytest.mark.parametrize("source", ["resident", "streamed"])
def test_two_hosts_train_as_one_with_all_their_devices(cifar_dir, tmp_path, source):
    photos = write_photos(tmp_path / "photos", {"a": 11, "b": 12, "c": 13})
    streamed = {"data.name": "folder", "data.dir": photos, "data.image_size": 16}
    flags = small_flags(cifar_dir, {"steps": 5} | (streamed if source == "streamed" else {}))
    (first, errors, code), (second, _, other_code) = finish(start_hosts(flags, tmp_path / "two"))
    assert (code, other_code) == (0, 0), errors
    assert "4 x cpu on 2 hosts" in first
    assert "Accuracy" not in second
    assert not (tmp_path / "two-unused").exists()
    alone = run_python("-m", "mdajax.main", *flags, f"--workdir={tmp_path / 'one'}", devices=4)
    assert alone.returncode == 0, alone.stderr
    # Sums in another order can tip a ReLU, so the runs start equal and then drift a little.
    (*one, one_final), (*two, two_final) = curves(tmp_path / "one"), curves(tmp_path / "two")
    assert two[0]["head_losses"] == pytest.approx(one[0]["head_losses"], rel=1e-5)
    assert two[-1]["head_losses"] == pytest.approx(one[-1]["head_losses"], rel=3e-3)
    assert two_final["head_accuracies"] == pytest.approx(one_final["head_accuracies"], abs=0.15)
    assert np.abs(weights(tmp_path / "two") - weights(tmp_path / "one")).mean() < 1e-4


def test_a_signal_to_one_host_stops_both_and_they_resume_exactly(cifar_dir, tmp_path):
    flags = small_flags(cifar_dir, {"steps": 60, "augmentations": "mixup"})
    hosts, log = start_hosts(flags, tmp_path / "broken"), tmp_path / "broken/metrics.jsonl"
    wait_for(hosts[0], lambda: log.exists() and log.stat().st_size)
    hosts[1].send_signal(signal.SIGTERM)
    assert [code for *_, code in finish(hosts)] == [128 + signal.SIGTERM] * 2
    assert "Resuming" in finish(start_hosts(flags, tmp_path / "broken"))[0][0]
    finish(start_hosts(flags, tmp_path / "whole"))
    np.testing.assert_array_equal(weights(tmp_path / "broken"), weights(tmp_path / "whole"))


def test_hosts_with_different_settings_all_refuse(cifar_dir, tmp_path):
    hosts = start_hosts(small_flags(cifar_dir), tmp_path / "run", ["--config.seed=1"])
    for _, errors, code in finish(hosts):
        assert code == 2
        assert "settings or data differ" in errors


SAVING_OUT_OF_ORDER = """
import pathlib, sys, jax, numpy as np
from mdajax.cli.hosts import join_hosts
join_hosts(sys.argv[1], 2, process := int(sys.argv[2]))
from mdajax.training import checkpoints
jax.devices()
jax.process_index = lambda *_: 1 - process
if jax.process_index() == 0:
    checkpoints._write(pathlib.Path(sys.argv[3], "1"), {"a": np.ones(2)}, {})
"""


def test_the_first_host_saves_though_it_joined_second_as_on_a_tpu_pod(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = f"127.0.0.1:{free.getsockname()[1]}"
    hosts = [start_python("-c", SAVING_OUT_OF_ORDER, meeting, i, tmp_path) for i in range(2)]
    _, (_, errors, code) = finish(hosts)
    assert (code, (tmp_path / "1/state").exists()) == (0, True), errors
