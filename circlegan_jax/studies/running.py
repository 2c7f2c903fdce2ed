"""Trains and scores a study's runs. Any number of processes may do so at once, each taking what no other has."""

import dataclasses
import functools
import math
import pathlib
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from circlegan_jax.config import as_config, overridden
from circlegan_jax.config.sections import DataSettings
from circlegan_jax.config.settings import Settings
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.data.sources import open_source
from circlegan_jax.evaluation.evaluator import BY_CLASS, Evaluator, is_better
from circlegan_jax.evaluation.reference import Reference
from circlegan_jax.evaluation.scoring import evaluate
from circlegan_jax.runs.workdir import Workdir
from circlegan_jax.studies import summary
from circlegan_jax.studies.costs import accelerator_flops
from circlegan_jax.studies.plan import Arm, Plan
from circlegan_jax.studies.records import Record, Records, made_once
from circlegan_jax.support import runtime
from circlegan_jax.support.console import say
from circlegan_jax.support.errors import Diverged, UserError
from circlegan_jax.training.loop import train

RATE_FACTOR, MOST_RATES = 3, 5
SEARCH_SEED = 2**32 - 1  # No run that is reported has it, so choosing a rate flatters no score.
RATES = ("generator.learning_rate", "discriminator.learning_rate")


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


@dataclasses.dataclass
class Worker:
    plan: Plan
    records: Records
    fitted: dict[str, Settings] = dataclasses.field(default_factory=dict)  # to the data, by each arm's title

    def work(self) -> None:
        """Returns when every run has a result, whichever process made it."""
        with runtime.on_all_devices():
            self._check()
            while [arm for arm in self.plan.arms if not self._advance(arm)]:
                time.sleep(2)
            if all(arm.settings.data == self.plan.arms[0].settings.data for arm in self.plan.arms):
                made_once(self.records.reals, self._score_reals)
            summary.write_tables(self.plan, self.records)
            summary.write_pictures(self.plan, self.records)

    def _check(self) -> None:
        """Finds now what would stop the last arm's training or scoring, hours in."""
        opened, digests = functools.lru_cache(1)(_open), []
        for arm in self.plan.arms:
            try:
                dataset = opened(arm.settings.data)
                settings = _with_possible_metrics(arm.settings.fitted(len(dataset.class_names)))
                settings.check_sound()
                Evaluator.for_training(settings, opened(self._reference(arm)))
            except UserError as error:
                raise UserError(f"{arm.title}: {error}") from None
            self.fitted[arm.title] = settings
            digests.append(dataset.digest)
        self.records.hold_to_terms(self.plan, digests)

    def _reference(self, arm: Arm) -> DataSettings:
        own = arm.settings.data
        if not self.plan.reference:
            return own
        return DataSettings(
            self.plan.reference, data_dir=own.data_dir, image_size=own.image_size, channels=own.channels
        )

    def _advance(self, arm: Arm) -> bool:
        """Does all of the arm's work that no other process is doing. Returns whether the arm is finished."""
        if not (setup := made_once(self.records.setup(arm), lambda: self._set_up(arm))):
            return False
        results = [
            self._result(arm, self.records.workdir(arm, index), setup, arm.config["seed"] + index)
            for index in range(self.plan.seeds)
        ]
        return all(results)

    def _set_up(self, arm: Arm) -> Record:
        setup: Record = {"fields": {}, "rate_factor": 1.0, "search": []}
        if self.plan.equal_compute:
            first = self.plan.arms[0]
            paid, own = (accelerator_flops(self.fitted[one.title]) for one in (first, arm))
            setup["fields"]["steps"] = max(round(first.config["steps"] * paid / own), 1)
        if not self.plan.search_rates:
            return setup
        tried = {}

        def cost(rung: int) -> float:
            factor = float(RATE_FACTOR**rung)
            workdir = self.records.folder(arm) / f"search{factor:.2g}"
            result = self._result(arm, workdir, setup | {"rate_factor": factor}, SEARCH_SEED)
            name, value = next(iter(result["scores"].items()), ("", None))  # type: ignore[index]
            tried[rung] = [factor, value]
            return math.inf if value is None else value if is_better(name, 0, 1) else -value

        costs = search(cost)
        best = min(sorted(costs), key=costs.__getitem__)
        return setup | {"rate_factor": tried[best][0], "search": sorted(tried.values())}

    def _result(self, arm: Arm, workdir: pathlib.Path, setup: Record, seed: int) -> Record | None:
        path = self.records.result(workdir)
        is_new = not path.exists()
        result = made_once(path, lambda: self._train_and_score(arm, workdir, setup, seed))
        if is_new and result:
            summary.write_tables(self.plan, self.records)
        return result

    def _train_and_score(self, arm: Arm, workdir: pathlib.Path, setup: Record, seed: int) -> Record:
        say(f"\n== {arm.title}: {workdir.name} ==")
        values, fields = arm.settings.to_fields(), {"seed": seed, **setup["fields"]}
        fields["evaluation.metrics"] = self.fitted[arm.title].evaluation.metrics
        if setup["rate_factor"] != 1:
            rates = (*RATES, *(f"schedules.{rate}.to" for rate in RATES))
            fields |= {name: values[name] * setup["rate_factor"] for name in rates if name in values}
        run, scores = Workdir.at(workdir), dict[str, Any]()
        try:
            train(overridden(as_config(arm.settings), fields), workdir)
            scores = evaluate(workdir, reference=self.plan.reference or None)
        except Diverged as error:
            say(str(error))
        protocol, rows = scores.pop("protocol", None), run.metrics()
        spans = np.diff([0, *(row["step"] for row in rows)])
        last = run.checks()[-1] if protocol else {}
        return {
            "scores": scores,  # empty if it diverged
            "health": {name: last[name] for name in ("outliers", "repeats") if last},
            "faults": last.get("faults", []),
            "steps": run.config()["steps"],
            "seconds": float(spans @ np.array([row["seconds_per_step"] for row in rows])),
            "differences": arm.paper.differences(run.config(), run.data(), protocol) if arm.paper and protocol else [],
        }

    def _score_reals(self) -> Record:
        """What a perfect generator would score, if the data has held-out images to stand in for one."""
        arm = self.plan.arms[0]
        data, settings = self._reference(arm), arm.settings.evaluation
        reference = Reference(_open(data), data.source, data.reading)
        if not (test := reference.labelled_test):
            return {"scores": {}}
        # A classifier of these images would be tested on the very same ones.
        metrics = tuple(name for name in settings.metrics if name not in ("gan_train", "gan_mixed"))
        if not metrics or len(test) < settings.num_samples:  # A distance is comparable only at equal counts.
            return {"scores": {}}
        evaluator = Evaluator(dataclasses.replace(settings, metrics=metrics), reference)
        return {"scores": evaluator.score(test.subset(test.even_rows(settings.num_samples))).values}


def _with_possible_metrics(settings: Settings) -> Settings:
    """Beside conditional arms, an unconditional one leaves the columns that need classes empty."""
    others = tuple(name for name in settings.evaluation.metrics if name not in BY_CLASS)
    if not others or (settings.data.num_classes and settings.generator.network.uses_labels):
        return settings
    return dataclasses.replace(settings, evaluation=dataclasses.replace(settings.evaluation, metrics=others))


def _open(data: DataSettings) -> Dataset:
    return open_source(data.source, data.target, data.reading)
