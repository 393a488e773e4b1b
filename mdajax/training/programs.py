"""Keeping compiled steps on disk, where JAX's own cache does not.

That one spares no tracing, as it finds a program by what was traced. It is also off, unless a
global setting names its folder.
"""

import contextlib
import hashlib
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
    chosen = jax.config.values["jax_compilation_cache_dir"]
    is_kept = jax.config.values["jax_enable_compilation_cache"] and devices.host_count() == 1
    if is_kept and name and "://" not in (chosen or ""):
        program = _kept(chosen, name, arguments, lambda: step.lower(*arguments).compile())
    elif is_kept and not chosen:
        lowered = step.lower(*arguments)
        program = _kept(chosen, lowered.as_text(), arguments, lowered.compile)
    else:
        program = step.lower(*arguments).compile()
    check(program)
    # Only `pmap` itself joins the hosts' arrays. It finds this program in its own cache.
    return program if devices.host_count() == 1 else step


def _kept(
    chosen: str | None, name: str, arguments: tuple[Any, ...], make: Callable[[], Any]
) -> Any:
    path = Path(chosen or caches.program_folder(), f"step-{_digest(name, arguments)}")
    if program := _read(path, len(jax.tree.leaves(arguments)[0])):
        return program
    program = make()
    with contextlib.suppress(Exception):  # No room, or a program that calls back into Python.
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, pickle.dumps(serialize_executable.serialize(program)))
        caches.trim(caches.program_folder())
    return program


def _read(path: Path, copies: int) -> Any:
    try:
        content, inputs, outputs = pickle.loads(path.read_bytes())
        return serialize_executable.deserialize_and_load(
            content, inputs, outputs, execution_devices=jax.local_devices()[:copies]
        )
    except Exception:  # Missing or damaged, which costs a compilation and nothing else.
        return None


def _digest(name: str, arguments: tuple[Any, ...]) -> str:
    shapes = jax.tree.map(lambda x: (x.shape, str(x.dtype)), arguments)
    flags = [os.environ.get(key) for key in ("XLA_FLAGS", "LIBTPU_INIT_ARGS")]
    machine = devices.describe(), jax.devices()[0].client.platform_version, instructions()
    settings = sorted((key, str(value)) for key, value in jax.config.values.items())
    return hashlib.sha256(repr((name, shapes, flags, machine, settings)).encode()).hexdigest()
