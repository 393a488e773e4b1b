import re

import mdajax
from mdajax.config.parts import REGISTRIES
from mdajax.config.settings import SETTINGS
from tests.support import ROOT, run_python

LIGHT_IMPORT = """
import sys
import jax
before = dict(jax.config.values)
import mdajax
mdajax.multi_da_loss, mdajax.augment.randaugment, mdajax.adaptive_beta()
assert not {"flax", "orbax", "tensorflow_datasets", "tensorflow", "torch"} & sys.modules.keys()
assert jax.config.values == before
jax.config.update("jax_num_cpu_devices", 3)  # Raises once a back end has started.
"""


def test_importing_the_library_loads_nothing_heavy_and_touches_no_device():
    outcome = run_python("-c", LIGHT_IMPORT, "--not-a-flag")
    assert outcome.returncode == 0, outcome.stderr


def test_every_public_name_resolves():
    assert all(hasattr(mdajax, name) for name in mdajax.__all__)
    assert not hasattr(mdajax, "nonsense")


def test_the_manual_lists_exactly_the_config_fields():
    page = (ROOT / "docs/configuration.md").read_text().partition("## Fields")[2]
    parts = [pair for registry in REGISTRIES for pair in registry.items()]
    options = [f"{k}.{o}" for k, part in parts if part.is_shipped for o in part.options]
    assert sorted(re.findall(r"^\| `([\w.]+)` \|", page, re.MULTILINE)) == sorted(
        [*SETTINGS, *options]
    )
