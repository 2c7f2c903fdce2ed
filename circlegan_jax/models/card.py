"""The model card that makes an export a Hugging Face repository."""

import json
import re
from collections.abc import Sequence
from typing import Any

import jinja2

from circlegan_jax.config.privacy import ELSEWHERE, last_name, without_private_paths
from circlegan_jax.models.sampling import Model

MOST_CLASSES = 100


def model_card(model: Model, scores: Sequence[dict[str, Any]], with_discriminator: bool) -> str:
    """Markdown. `scores` are records of `evaluate`; those of other steps or weights are left out."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), trim_blocks=True)
    templates.filters.update(text=_as_text, source=lambda source: last_name(source).removeprefix(ELSEWHERE))
    own = (model.step, model.weights)
    config = without_private_paths(model.config)
    return templates.get_template("card.md").render(
        model=model,
        config=config,
        config_json=json.dumps(config, indent=2).replace("`", "\\u0060"),
        class_names=model.class_names[:MOST_CLASSES],
        scores=[record for record in scores if (record["protocol"]["step"], record["protocol"]["weights"]) == own],
        with_discriminator=with_discriminator,
    )


def _as_text(value: Any) -> str:
    """Markdown shows a numbered character as itself, so no name can become a link, a tag or a table's edge."""
    return re.sub(r"[^\w ,-]|_", lambda match: f"&#{ord(match[0])};", str(value))
