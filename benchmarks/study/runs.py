"""Trains and scores one method: a search over rates, then its seeds. Every result is kept as soon as it exists."""

import dataclasses
import functools
import math
import pathlib
from collections.abc import Callable
from typing import Any

from benchmarks.study.judge import Judge
from benchmarks.study.plans import Method, Plan, steps_at_equal_compute
from benchmarks.study.records import hold_to_terms, kept, terms_of
from circlegan_jax import load, train
from circlegan_jax.config import as_config
from circlegan_jax.config.sections import Weights
from circlegan_jax.config.settings import Settings
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.runs.workdir import Workdir
from circlegan_jax.support.errors import Diverged
from circlegan_jax.support.hashing import digest_of

RATE_FACTOR = 3
MOST_RATES = 5


def search(cost: Callable[[int], float]) -> dict[int, float]:
    """The costs of 0, 1 and onwards in the better direction, until the best has a worse one on each side."""
    costs = {rung: cost(rung) for rung in (0, 1)}
    while len(costs) < MOST_RATES:
        best = min(sorted(costs), key=costs.__getitem__)  # A tie goes to the lower rate, as when both diverged.
        untried = [rung for rung in (best - 1, best + 1) if rung not in costs]
        if not untried:
            break
        costs[untried[0]] = cost(untried[0])
    return costs


@dataclasses.dataclass(frozen=True)
class Entrant:
    folder: pathlib.Path
    plan: Plan
    method: Method
    base: Settings
    max_updates: int | None
    judge: Judge

    @functools.cached_property
    def settings(self) -> Settings:
        settings = self.method.settings(self.base, self.max_updates)
        if not self.plan.contest:
            return settings
        # Counting takes a trace of each step, which a resumed study is spared.
        count = functools.partial(steps_at_equal_compute, settings, self.base, len(self.judge.train.class_names))
        key = digest_of(terms_of(settings.to_dict()), terms_of(self.base.to_dict()))[:12]
        return dataclasses.replace(settings, steps=kept(self.folder / f"steps_{key}.json", count))

    @property
    def weights(self) -> tuple[Weights, ...]:
        return self.plan.weights or (self.base.evaluation.weights,)

    def result(self, seeds: int) -> dict[str, Any]:
        """The rate is chosen by the first seed's Fréchet distance. A run that diverged has no scores."""

        def distance(rung: int) -> float:
            return self.run(rung, 0).get(self.weights[0], {}).get("distance", math.inf)

        hold_to_terms(self.folder, self.settings.to_dict())
        distances = search(distance) if self.plan.contest else {0: distance(0)}
        best = min(distances, key=distances.__getitem__)
        return {
            "weights": self.weights,
            "steps": self.settings.steps,
            "rate": self.rate(best),
            "search": [[self.rate(rung), None if math.isinf(d) else d] for rung, d in sorted(distances.items())],
            "workdir": self.workdir(best, 0).name,
            "seeds": [self.final_scores(best, seed) for seed in range(seeds)],
        }

    def rate(self, rung: int) -> float:
        return self.base.generator.learning_rate * RATE_FACTOR**rung

    def workdir(self, rung: int, seed: int) -> pathlib.Path:
        return self.folder / f"rate{self.rate(rung):.2g}_seed{seed}"

    def samples(self, workdir: pathlib.Path, weights: Weights, step: int | None = None) -> Dataset:
        return load(workdir, step, weights).as_dataset(self.base.evaluation.num_samples)

    def run(self, rung: int, seed: int) -> dict[str, dict[str, float]]:
        workdir = self.workdir(rung, seed)

        def train_and_score() -> dict[str, dict[str, float]]:
            config = as_config(dataclasses.replace(self.settings, seed=seed))
            for network in (config.generator, config.discriminator):
                network.learning_rate *= RATE_FACTOR**rung
            try:
                train(config, workdir)
            except Diverged:
                return {}
            return {weights: self.judge.score(self.samples(workdir, weights)) for weights in self.weights}

        return kept(workdir / "study_scores.json", train_and_score)

    def final_scores(self, rung: int, seed: int) -> dict[str, dict[str, float]]:
        workdir, scores = self.workdir(rung, seed), self.run(rung, seed)

        def gan_train() -> dict[str, float]:
            return {name: self.judge.gan_train(self.samples(workdir, name)) for name in self.weights}

        def course() -> dict[str, dict[str, float]]:
            """Overfitting shows as a distance that turns upwards."""
            earlier = [step for step in Workdir.at(workdir).kept_steps()[:-1] if step % self.base.checkpoint_every == 0]
            return {
                name: {str(step): self.judge.distance(self.samples(workdir, name, step)) for step in earlier}
                for name in self.weights
            }

        if scores and not self.plan.contest:
            for weights, distances in kept(workdir / "study_course.json", course).items():
                scores[weights] |= {f"distance_at_{step}": value for step, value in distances.items()}
        if scores and "gan_train" in self.plan.metrics:
            for weights, value in kept(workdir / "study_gan_train.json", gan_train).items():
                scores[weights]["gan_train"] = value
        return scores
