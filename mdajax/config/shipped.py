"""The configs that come with mdajax."""

from pathlib import Path


def shipped_configs() -> dict[str, Path]:
    """By name. They lie inside an installed package, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def is_shipped(name: str) -> bool:
    """Whether `load_config(name)` would run one of them."""
    path, shipped = Path(name).expanduser(), shipped_configs()
    return path.resolve() in shipped.values() if path.is_file() else name in shipped
