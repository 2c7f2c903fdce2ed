"""Says which files ship. The metadata is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    # configs/ stays at the top of the checkout, where users edit it, and is installed inside the package.
    packages=[*find_packages(include=["circlegan_jax*"]), "circlegan_jax.configs"],
    package_dir={"circlegan_jax.configs": "configs"},
    package_data={"circlegan_jax": ["py.typed", "data/assets/*", "reporting/*.html", "models/*.md"]},
)
