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
    """The scalar metrics lie in vectors, in the order of `names`, so that adding them takes one launch."""

    names: tuple[str, ...] = flax.struct.field(pytree_node=False)
    average: Average
    failed_at: Any  # the first step at which each was not finite
    histograms: dict[str, Any]  # the sums of the other metrics

    @classmethod
    def empty(cls, shapes: dict[str, tuple[int, ...]], saved: dict[str, Any] | None = None) -> "Tally":
        """On the host. `saved`, from `to_json`, carries a part-filled interval over a restart."""
        names = tuple(sorted(name for name, shape in shapes.items() if not shape))
        totals, counts = zip(*((saved or {}).get(name, (0, 0)) for name in names), strict=True)
        return cls(
            names,
            Average(np.array(totals, np.float32), np.array(counts, np.int32)),  # type: ignore[arg-type]
            np.full(len(names), NEVER, np.int32),
            {name: np.zeros(shape, np.float32) for name, shape in shapes.items() if shape},
        )

    def cleared(self) -> "Tally":
        return Tally.empty(dict.fromkeys(self.names, ()) | {name: x.shape for name, x in self.histograms.items()})

    def add(self, metrics: Terms, step: jax.Array) -> "Tally":
        values = jnp.stack([metrics[name] for name in self.names])
        return Tally(
            self.names,
            self.average.merge(Average(values, jnp.ones_like(self.average.count))),
            jnp.minimum(self.failed_at, jnp.where(jnp.isfinite(values), NEVER, step)),
            {name: counts + metrics[name] for name, counts in self.histograms.items()},
        )

    def means(self) -> dict[str, float]:
        return dict(zip(self.names, self.average.compute().tolist(), strict=True))

    def first_failure(self) -> tuple[int, list[str]] | None:
        """The first step with a non-finite metric, and the metrics."""
        step = int(self.failed_at.min())
        failed = [name for name, at in zip(self.names, self.failed_at, strict=True) if at == step]
        return None if step == NEVER else (step, failed)

    def to_json(self) -> dict[str, tuple[float, int]]:
        sums = zip(self.average.total.tolist(), self.average.count.tolist(), strict=True)
        return dict(zip(self.names, sums, strict=True))
