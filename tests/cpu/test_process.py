import os

import pytest

from tests.support import run_python


@pytest.mark.parametrize("before", ["", "jax.devices();"])
def test_every_core_becomes_a_device_unless_jax_has_started(before):
    program = f"import jax, mdajax; {before} mdajax.use_every_core(); print(jax.device_count())"
    cores = min(len(os.sched_getaffinity(0)), 8)
    outcome = run_python("-c", program, shell="unset JAX_NUM_CPU_DEVICES")
    assert int(outcome.stdout) == (1 if before else cores)
