"""Keeping compiled steps on disk, where JAX's own cache does not.

That one spares no tracing, as it finds a program by what was traced. It is also off, unless a
global setting names its folder.
"""

import contextlib
import hashlib
import math
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from jax.experimental import serialize_executable

from mdajax import caches
from mdajax.cpu.process import instructions
from mdajax.files import write_atomically
from mdajax.training import devices


def compiled(step: Any, arguments: tuple[Any, ...], name: str, check: Callable[[Any], None]) -> Any:
    """The `pmap_step`, compiled for such arguments.

    A `name` must stand for all that decides the step. With one, a kept step is not traced again.
    """
    folder = jax.config.values["jax_compilation_cache_dir"] or str(caches.program_folder())
    is_kept = jax.config.values["jax_enable_compilation_cache"] and devices.host_count() == 1
    if is_kept and "://" not in folder:
        program = _kept(step, arguments, name, Path(folder))
    else:
        program = step.lower(*arguments).compile()
    check(program)
    # Only `pmap` itself joins the hosts' arrays. It finds this program in its own cache.
    return program if devices.host_count() == 1 else step


def _kept(step: Any, arguments: tuple[Any, ...], name: str, folder: Path) -> Any:
    """The program that is filed under the name, or else under what the step computes."""
    copies, named = len(jax.tree.leaves(arguments)[0]), folder / _file_name(name, arguments)
    if name and (program := _read(named, copies)):
        return program
    lowered = step.lower(*arguments)
    path = folder / _file_name(lowered.as_text(), arguments)
    program = (found := _read(path, copies)) or _compile_for_keeping(lowered)
    with contextlib.suppress(Exception):  # No room, or a program that calls back into Python.
        folder.mkdir(parents=True, exist_ok=True)
        if not found:
            write_atomically(path, pickle.dumps(serialize_executable.serialize(program)))
        if name:
            write_atomically(named, path.read_bytes())
        caches.trim(caches.program_folder())
    return program


def _compile_for_keeping(lowered: Any) -> Any:
    """Stays out of JAX's cache: a program loaded from there loses its code when it is saved."""
    setting = "jax_persistent_cache_min_compile_time_secs"
    before = jax.config.values[setting]
    jax.config.update(setting, math.inf)
    try:
        return lowered.compile()
    finally:
        jax.config.update(setting, before)


def _read(path: Path, copies: int) -> Any:
    try:
        content, inputs, outputs = pickle.loads(path.read_bytes())
        return serialize_executable.deserialize_and_load(
            content, inputs, outputs, execution_devices=jax.local_devices()[:copies]
        )
    except Exception:  # Missing or damaged, which costs a compilation and nothing else.
        return None


def _file_name(name: str, arguments: tuple[Any, ...]) -> str:
    shapes = jax.tree.map(lambda x: (x.shape, str(x.dtype)), arguments)
    flags = [os.environ.get(key) for key in ("XLA_FLAGS", "LIBTPU_INIT_ARGS")]
    machine = devices.describe(), jax.devices()[0].client.platform_version, instructions()
    settings = sorted((key, str(value)) for key, value in jax.config.values.items())
    about = repr((name, shapes, flags, machine, jax.__version__, settings))
    return f"step-{hashlib.sha256(about.encode()).hexdigest()}"
