"""Metrics gathered on the device between log steps."""

from collections.abc import Iterable
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from clu.metrics import Average

from circlegan_jax.methods import Terms

NEVER = np.iinfo(np.int32).max


@flax.struct.dataclass
class Tally:
    averages: dict[str, Average]
    failed_at: dict[str, jax.Array]  # the first step at which each was not finite

    @classmethod
    def empty(cls, names: Iterable[str], saved: dict[str, Any] | None = None) -> "Tally":
        """On the host. `saved`, from `to_json`, carries a part-filled interval over a restart."""
        sums = {name: (saved or {}).get(name, (0, 0)) for name in names}
        averages: Any = {name: Average(np.float32(total), np.int32(count)) for name, (total, count) in sums.items()}  # type: ignore[arg-type]
        return cls(averages, dict.fromkeys(sums, np.int32(NEVER)))  # type: ignore[arg-type]

    def add(self, metrics: Terms, step: jax.Array) -> "Tally":
        return Tally(
            {name: average.merge(Average.from_model_output(metrics[name])) for name, average in self.averages.items()},
            {
                name: jnp.where(jnp.isfinite(metrics[name]), at, jnp.minimum(at, step))
                for name, at in self.failed_at.items()
            },
        )

    def means(self) -> dict[str, float]:
        return {name: float(average.compute()) for name, average in self.averages.items()}

    def first_failure(self) -> tuple[int, list[str]] | None:
        """The first step with a non-finite metric, and the metrics."""
        step = min(int(at) for at in self.failed_at.values())
        return None if step == NEVER else (step, [name for name, at in self.failed_at.items() if at == step])

    def to_json(self) -> dict[str, tuple[float, int]]:
        return {name: (float(average.total), int(average.count)) for name, average in self.averages.items()}
