"""Settings, config files and overrides."""

from circlegan_jax.config.loading import (
    as_config,
    default_config,
    load_config,
    load_settings,
    overridden,
    paper_config,
    with_feature_critics,
)

__all__ = [
    "as_config",
    "default_config",
    "load_config",
    "load_settings",
    "overridden",
    "paper_config",
    "with_feature_critics",
]
