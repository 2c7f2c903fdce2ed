"""Metrics gathered on the device between log steps."""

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
    averages: dict[str, Average]  # of the scalar metrics
    failed_at: dict[str, Any]  # the first step at which each of those was not finite
    histograms: dict[str, Any]  # the sums of the others

    @classmethod
    def empty(cls, shapes: dict[str, tuple[int, ...]], saved: dict[str, Any] | None = None) -> "Tally":
        """On the host. `saved`, from `to_json`, carries a part-filled interval over a restart."""
        sums = {name: (saved or {}).get(name, (0, 0)) for name, shape in shapes.items() if not shape}
        return cls(
            {name: Average(np.float32(total), np.int32(count)) for name, (total, count) in sums.items()},  # type: ignore[arg-type]
            dict.fromkeys(sums, np.int32(NEVER)),
            {name: np.zeros(shape, np.float32) for name, shape in shapes.items() if shape},
        )

    def cleared(self) -> "Tally":
        return Tally.empty(dict.fromkeys(self.averages, ()) | {name: x.shape for name, x in self.histograms.items()})

    def add(self, metrics: Terms, step: jax.Array) -> "Tally":
        failed_at = {name: jnp.where(jnp.isfinite(metrics[name]), NEVER, step) for name in self.failed_at}
        return Tally(
            {name: average.merge(Average.from_model_output(metrics[name])) for name, average in self.averages.items()},
            jax.tree.map(jnp.minimum, self.failed_at, failed_at),
            {name: counts + metrics[name] for name, counts in self.histograms.items()},
        )

    def means(self) -> dict[str, float]:
        return {name: float(average.compute()) for name, average in self.averages.items()}

    def first_failure(self) -> tuple[int, list[str]] | None:
        """The first step with a non-finite metric, and the metrics."""
        step = min(int(at) for at in self.failed_at.values())
        return None if step == NEVER else (step, [name for name, at in self.failed_at.items() if at == step])

    def to_json(self) -> dict[str, tuple[float, int]]:
        return {name: (float(average.total), int(average.count)) for name, average in self.averages.items()}
