"""What differs on a cluster, against mocks."""

import errno
import fcntl
from types import SimpleNamespace
from unittest import mock

import jax
import pytest

from mdajax import UserError
from mdajax.cli import hosts
from mdajax.runs import folder
from mdajax.training import devices


@pytest.fixture
def initialize(monkeypatch):
    monkeypatch.setattr(jax.config, "update", mock.Mock())
    monkeypatch.setattr(jax.distributed, "initialize", called := mock.Mock())
    return called


@pytest.mark.parametrize(("tasks", "ids"), [("2", []), ("16", None)])
def test_a_hosts_only_task_is_not_held_to_one_gpu(tasks, ids, initialize, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", tasks)
    monkeypatch.setenv("SLURM_STEP_NUM_NODES", "2")
    hosts.join_cluster()
    initialize.assert_called_once_with(local_device_ids=ids)


@pytest.mark.parametrize(("address", "bound"), [("127.0.0.1:9", "127.0.0.1:9"), ("first:9", None)])
def test_the_coordinator_binds_to_its_name_only_on_loopback(address, bound, initialize):
    hosts.join_hosts(address, 2, 0)
    assert initialize.call_args.kwargs["coordinator_bind_address"] == bound


@pytest.mark.parametrize("is_shared", [False, True])
def test_hosts_keep_programs_only_in_a_folder_named_for_it(is_shared, initialize, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "shared")
    if not is_shared:
        monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    hosts.join_cluster()
    switched_off = [mock.call("jax_enable_compilation_cache", False)]
    assert jax.config.update.call_args_list == ([] if is_shared else switched_off)


def test_a_run_that_only_another_host_holds_is_not_begun_again(tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text('{"data_fingerprint": ""}')
    monkeypatch.setattr(devices, "on_primary", lambda action: {})
    with pytest.raises(UserError, match="Another host holds"):
        folder.begun_in(tmp_path)


def test_a_disk_without_locks_keeps_no_job_out(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(fcntl, "flock", mock.Mock(side_effect=OSError(errno.ENOSYS, "no")))
    (tmp_path / ".lock").write_text("1\nanother-host\n")
    with folder.Claim(tmp_path, {}).held():
        assert "without locks" in capsys.readouterr().out


@pytest.mark.parametrize(("capability", "has_it"), [("7.5", False), ("8.0", True), ("10.0", True)])
def test_an_old_gpu_trains_in_float32(capability, has_it, monkeypatch):
    monkeypatch.setattr(devices, "platform", lambda: "gpu")
    monkeypatch.setattr(
        jax, "local_devices", lambda: [SimpleNamespace(compute_capability=capability)]
    )
    assert devices.has_bfloat16() == has_it
