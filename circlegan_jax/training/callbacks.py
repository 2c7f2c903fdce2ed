"""What a user's own functions are told as a run goes on."""

import dataclasses
from collections.abc import Callable

from PIL import Image

from circlegan_jax.models.sampling import Model


@dataclasses.dataclass(frozen=True)
class Progress:
    """What each of `train`'s callbacks is given, at every step that logs, draws or scores."""

    step: int
    metrics: dict[str, float]  # as in metrics.jsonl; empty if this step only draws
    grid: Image.Image | None = None  # the sample grid, every `sample_every` steps
    model: Model | None = None  # the averaged generator that drew it


Callback = Callable[[Progress], object]
