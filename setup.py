"""Packaging. The metadata is in pyproject.toml; this ships configs/ inside the package."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["mdajax", "mdajax.*"]), "mdajax.configs"],
    package_dir={"mdajax.configs": "configs"},
    package_data={
        "mdajax": ["py.typed"],
        "mdajax.data": ["fashion_mini/*"],
        "mdajax.reporting": ["*.jinja"],
    },
    include_package_data=False,
)
