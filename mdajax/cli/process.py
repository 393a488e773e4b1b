"""Process-wide settings. A command may make them; the library never does."""

import warnings

import jax
import platformdirs
from absl import logging

from mdajax.cli.memory import reuse_scratch_memory


def prepare_process() -> None:
    """Quietens libraries and tunes compilation and memory, before JAX starts a back end."""
    logging.set_verbosity(logging.ERROR)
    _cache_compilations()
    reuse_scratch_memory()


def _cache_compilations() -> None:
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        folder = platformdirs.user_cache_path("mdajax") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # A cache that is read-only or half-written costs a compilation and nothing else.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
