"""Compiled steps that are kept on disk."""

from unittest import mock

import jax
import numpy as np
import pytest

from mdajax import caches
from mdajax.training import devices, programs


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The cache of a Python caller, who has named none to JAX."""
    monkeypatch.setattr(caches, "program_folder", lambda: tmp_path)
    chosen = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", None)
    yield tmp_path
    jax.config.update("jax_compilation_cache_dir", chosen)


def times(factor, name="", size=3):
    """What a step that multiplies ones by `factor` gives, and whether it was traced."""
    traced, ones = mock.Mock(side_effect=lambda x: factor * x), devices.replicate(np.ones(size))
    program = programs.compiled(devices.pmap_step(lambda x: traced(x)), (ones,), name, id)
    return float(np.mean(np.asarray(program(ones)))), traced.called


def test_a_named_step_is_traced_once_for_each_shape(folder):
    assert [times(2, "double"), times(2, "double")] == [(2, True), (2, False)]
    assert [times(3, "triple"), times(2, "double", size=5)] == [(3, True), (2, True)]
    with jax.default_matmul_precision("highest"):
        assert times(2, "double") == (2, True)


def test_any_other_step_is_known_by_what_it_computes(folder):
    assert [times(factor)[0] for factor in (2, 3, 2, 3)] == [2, 3, 2, 3]
    assert len(list(folder.iterdir())) == 2


def test_a_program_that_is_found_under_a_second_name_still_runs():
    setting = "jax_persistent_cache_min_compile_time_secs"
    before = jax.config.values[setting]
    jax.config.update(setting, 0)  # As the commands do.
    try:
        found = [times(7, name) for name in ("first", "second", "second")]
    finally:
        jax.config.update(setting, before)
    assert found == [(7, True), (7, True), (7, False)]


def test_a_damaged_program_costs_only_a_compilation(folder):
    times(2, "double")
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes()[:99])
    assert [times(2, "double"), times(2, "double")] == [(2, True), (2, False)]
