"""Finding and running config files."""

import runpy
import traceback
from pathlib import Path

from ml_collections import ConfigDict

from mdajax.config.fields import changed
from mdajax.config.shipped import shipped_configs
from mdajax.errors import UserError, did_you_mean


def load_config(name: str | Path) -> ConfigDict:
    """The checked config from a file's `get_config()`, or from a shipped one such as `cifar`."""
    path, shipped = Path(name).expanduser(), shipped_configs()
    if not path.is_file():
        if str(name) not in shipped:
            raise UserError(
                f"There is no config file {str(name)!r}. {did_you_mean(path.stem, shipped)}Give"
                f" the path of one, or one of these names: {', '.join(shipped)}."
            )
        path = shipped[str(name)]
    try:
        get_config = runpy.run_path(str(path)).get("get_config")
        config = get_config() if get_config else None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        where = lines[-1] if lines else ""
        raise UserError(f"{path}{where}: {type(error).__name__}: {error}") from error
    if not isinstance(config, ConfigDict | dict):
        raise UserError(f"{path} must define get_config(), returning a config.")
    return changed(config, {})
