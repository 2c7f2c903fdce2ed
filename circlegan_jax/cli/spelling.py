"""Finds a misspelt config or field without importing JAX, which takes ten times as long as the rest.

The settings are the authority, and check everything again. A test holds this list to them.
"""

from collections.abc import Iterable

from circlegan_jax.support.config_files import find_config, shipped_name
from circlegan_jax.support.errors import check_known

_PLAYER = "architecture widths kernel_norm init norm_epsilon attention attention_kind learning_rate beta1 beta2 epsilon"
_SECTIONS = {
    "": "steps minutes scale batch_size seed conditional augment fake_labels simultaneous log_every sample_every "
    "checkpoint_every checkpoint_minutes keep_last keep_older branch_from finetune_from precision remat "
    "shard_optimizer steps_per_dispatch",
    "data.": "source split data_dir labels label_column classes image_size channels num_classes flip rules",
    "evaluation.": "every metrics extractor extractor_weights num_samples weights class_shares "
    "num_reference classifier_schedule classifier_steps classifier_depth",
    "generator.": f"{_PLAYER} decay_share latent_size conditioning embedding_size hierarchical batch_multiple "
    "code_size code_groups code_spread code_noise group_size average_decay orthogonal_penalty",
    "discriminator.": f"{_PLAYER} decay_share norm joint_batch dropout leak pooling flat_blocks hidden_width "
    "identity_skip updates classifier gradient_penalty frozen_blocks pretrained jitter group_size",
    "head.": "name score tau hold without projection bias dimensions moments",
    "loss.": "name generator_class_weight dynamic_labels gamma",
}
FIELDS = [section + name for section, names in _SECTIONS.items() for name in names.split()]
OPEN = ("regularisers", "schedules", "origin")
CHOSEN = ("generator", "discriminator", "head", "loss")  # A user's own class gives these other fields.


def check(config: str, overrides: Iterable[str], own_code: bool = False) -> None:
    unknowable = OPEN if shipped_name(*find_config(config)) and not own_code else (*OPEN, *CHOSEN)
    for field in overrides:
        if field.partition(".")[0] not in unknowable:
            check_known(field, FIELDS)
