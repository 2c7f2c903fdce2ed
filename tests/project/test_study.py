"""The study of benchmarks/study, at a tiny size."""

import json
import math

import numpy as np
import pytest
from helpers import TINY, write_npz

from benchmarks.study import runs
from benchmarks.study.__main__ import main, spread_over_classes
from benchmarks.study.judge import imbalance
from benchmarks.study.plans import PLANS, steps_at_equal_compute
from circlegan_jax.config import load_settings
from circlegan_jax.data.dataset import Dataset
from circlegan_jax.support.errors import Diverged

SMALL = [f"{field}={value}" for field, value in TINY.items()]


@pytest.mark.parametrize("best", [-2.2, -1.2, -0.4, 0.4, 1, 2.4])
def test_the_search_brackets_the_best_rate(best):
    costs = runs.search(lambda rung: abs(rung - best))
    assert min(costs, key=costs.get) == round(best) and {round(best) - 1, round(best) + 1} <= set(costs)


def test_the_search_backs_away_from_divergence_and_is_bounded():
    assert set(runs.search(lambda rung: math.inf if rung > -2 else -rung)) == {1, 0, -1, -2, -3}
    assert len(runs.search(lambda rung: -rung)) == runs.MOST_RATES


def test_imbalance_is_the_share_that_must_change_class():
    real, fake = np.eye(3)[[0, 0, 1, 1, 2, 2]], np.eye(3)[[0] * 8 + [1] * 4]
    assert imbalance(real, fake) == pytest.approx(100 * 4 / 12) and imbalance(real, real) == 0


def test_a_subset_is_as_even_as_the_classes_allow():
    labels = np.repeat([0, 1, 2], [30, 2, 9])
    dataset = Dataset.of_arrays(np.zeros((41, 4, 4, 1), np.uint8), labels, list("abc"), "")
    assert spread_over_classes(dataset, 12).class_counts == [5, 2, 5]


@pytest.mark.parametrize("plan", ["conditional", "unconditional"])
def test_methods_share_their_size_and_keep_the_rest(plan):
    base = load_settings("quickstart:circlegan")
    for method in PLANS[plan].methods.values():
        ours = method.settings(base, max_updates=2).fitted(10)
        paper = load_settings(method.paper, [f"{field}={value}" for field, value in method.overrides.items()])
        assert (ours.generator.network.widths, ours.discriminator.network.widths) == (
            (64, 32, 16, 16),
            (16, 32, 32, 32),
        )
        assert (ours.head, ours.loss, ours.conditional) == (paper.head, paper.loss, plan == "conditional")
        assert ours.discriminator.network.kernel_norm == paper.discriminator.network.kernel_norm
        assert ours.discriminator.updates == min(paper.discriminator.updates, 2)


@pytest.mark.slow
def test_twice_the_batch_gets_half_the_steps():
    base, larger = (
        load_settings("quickstart:circlegan", [*SMALL, "steps=100", f"batch_size={size}"]) for size in (64, 128)
    )
    assert steps_at_equal_compute(larger, base, 3) == pytest.approx(50, abs=1)


@pytest.mark.slow
def test_a_study_resumes_and_holds_to_its_terms(tmp_path, data, monkeypatch):
    out, real_train, trained = tmp_path / "study", runs.train, []
    evaluation = "evaluation.num_samples=12", "evaluation.classifier_steps=2"
    flags = ["conditional", f"--out={out}", f"--test={write_npz(tmp_path / 'test.npz', seed=1)}", "--seeds=2"]
    flags += ["--methods=circlegan", "--set", *SMALL, f"data.source={data}", "steps=1", *evaluation]

    def train(config, workdir):
        """Only the base's own rate trains, and the power fails once."""
        trained.append(workdir.name)
        if config.generator.learning_rate != 1e-3:
            raise Diverged
        if trained == ["rate0.001_seed0", "rate0.003_seed0", "rate0.00033_seed0", "rate0.001_seed1"]:
            raise KeyboardInterrupt
        real_train(config, workdir)

    monkeypatch.setattr(runs, "train", train)
    with pytest.raises(KeyboardInterrupt):
        main(flags)
    main(flags)
    assert trained[3:] == ["rate0.001_seed1"] * 2

    paths = [out / "circlegan" / f"rate0.001_seed{seed}" / "study_scores.json" for seed in (0, 1)]
    low, high = sorted(json.loads(path.read_text())["averaged"]["distance"] for path in paths)
    table = (out / "table.md").read_text()
    assert low < high and f"{(low + high) / 2:.3f} ({low:.3f} to {high:.3f})" in table
    assert table.count("diverged") == 2 and "Not finished: no_classifier" in table
    assert (out / "figure.png").exists() and (out / "samples.png").exists()

    with pytest.raises(SystemExit, match="another steps"):
        main([*flags, "steps=2"])
    with pytest.raises(SystemExit, match="its own value"):
        main([*flags, "head.score=add"])
