import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

from tests.support import DEVICES, write_cifar

collect_ignore = ["fixtures"]

os.environ["NO_GCE_CHECK"] = "true"  # Google's libraries must not look for a cloud.
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

# Some sharding mistakes pass on one device, so the whole suite runs on several.
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", DEVICES)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Keeps tests out of the user's cache, and lets them share what they compile."""
    shared = tmp_path_factory.getbasetemp()
    cache = Path(shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared, "cache")
    os.environ["XDG_CACHE_HOME"] = str(cache)
    jax.config.update("jax_compilation_cache_dir", str(cache / "mdajax" / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


@pytest.fixture(scope="session")
def cifar_dir(tmp_path_factory):
    """A small, learnable CIFAR-10 in the official binary layout."""
    return write_cifar(tmp_path_factory.mktemp("data"))
