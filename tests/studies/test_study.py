"""`circlegan study`, at a tiny size."""

import csv
import math
import shutil
import statistics

import pytest
from helpers import TINY, circlegan, tiny_config

from circlegan_jax import UserError, load, study
from circlegan_jax.studies import running, workers
from circlegan_jax.studies.plan import arms_of
from circlegan_jax.studies.records import made_once
from circlegan_jax.studies.summary import markdown
from circlegan_jax.studies.tables import TABLES
from circlegan_jax.support.errors import Diverged

JUDGING = {"evaluation.num_samples": 12, "evaluation.classifier_steps": 2, "evaluation.extractor": "classifier"}
JUDGING |= {"evaluation.metrics": "fid"}


def small(data):
    return TINY | JUDGING | {"data.source": str(data)}


def flags(data):
    return [f"--config.{field}={value}" for field, value in small(data).items()]


@pytest.mark.parametrize("best", [-2.2, -1.2, -0.4, 0.4, 1, 2.4])
def test_the_search_brackets_the_best_rate(best):
    costs = running.search(lambda rung: abs(rung - best))
    assert min(costs, key=costs.get) == round(best) and {round(best) - 1, round(best) + 1} <= set(costs)


def test_the_search_backs_away_from_divergence_and_is_bounded():
    assert set(running.search(lambda rung: math.inf if rung > -2 else -rung)) == {1, 0, -1, -2, -3}
    assert len(running.search(lambda rung: -rung)) == running.MOST_RATES


def test_every_combination_is_an_arm_with_a_folder_of_its_own():
    rates = "generator.learning_rate+discriminator.learning_rate"
    arms = arms_of(["cifar10", "stl10"], None, {"steps": 7}, {"head.score": ["real", "mult"], rates: [0.1, 0.2]})
    found = {
        (arm.name, (one := arm.settings).head.score, one.generator.learning_rate, one.discriminator.learning_rate)
        for arm in arms
    }
    assert found == {(n, s, r, r) for n in ("cifar10", "stl10") for s in ("real", "mult") for r in (0.1, 0.2)}
    assert len({arm.folder for arm in arms}) == 8 and {arm.settings.steps for arm in arms} == {7}


def test_titles_stay_text_in_folders_and_tables(data):
    arms = arms_of({title: tiny_config(data) for title in ("../a", "..|a", "<a>")}, None, {}, {})
    assert len({arm.folder for arm in arms}) == 3 and all(arm.folder.startswith("a-") for arm in arms)
    assert markdown([["x"], ["<b>|[a](b)\n"]]).splitlines()[2] == r"| \<b>\|\[a](b) |"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"configs": []}, "Name some configs"),
        ({"configs": ["cifar10", "cifar10"]}, "twice"),
        ({"table": "cifar11"}, "must be one of"),
        ({"configs": ["cifar10"], "vary": {"seed": [1, 2]}}, "--seeds"),
        ({"configs": ["cifar10"], "vary": {"steps": [1]}, "overrides": {"steps": 2}}, "both set and varied"),
        ({"configs": ["cifar10", "sngan_cifar10"], "vary": {"head.score": ["add"]}}, "sngan_cifar10: "),
        ({"configs": ["cifar10", "folder"], "equal_compute": True}, "time budget"),
    ],
)
def test_what_cannot_run_is_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        study(out=tmp_path / "study", **options)
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize("table", TABLES)
def test_every_row_of_a_table_is_a_sound_config(table):
    for arm in arms_of([], table, {}, {}):
        arm.settings.fitted(arm.settings.data.num_classes).check_sound()
        assert arm.paper.published and set(arm.paper.published) <= set(arm.settings.evaluation.metrics)


def test_a_record_is_made_by_one_process_alone(tmp_path):
    path = tmp_path / "result.json"
    assert made_once(path, lambda: {"meanwhile": made_once(path, dict)}) == {"meanwhile": None}
    assert made_once(path, pytest.fail) == {"meanwhile": None}


def test_workers_are_dealt_the_gpus(monkeypatch):
    monkeypatch.setattr(workers.distributed, "visible_gpus", lambda _: 2)
    dealt = workers.environments(3, {"CUDA_VISIBLE_DEVICES": "4,7"})
    assert [own["CUDA_VISIBLE_DEVICES"] for own in dealt] == ["4", "7", "4"]
    assert dealt[0]["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


@pytest.mark.slow
def test_a_dry_run_gives_the_hours_of_the_timed_gpu(tmp_path, capsys):
    circlegan("study", "cifar10", "--seeds=10", "--dry_run", f"--out={tmp_path / 'study'}")
    heading, _, row = ([cell.strip() for cell in line.split("|")] for line in capsys.readouterr().out.splitlines()[:3])
    hours = float(row[heading.index("hours on one H200")])
    assert hours == pytest.approx(10 * 300_000 * 3.74e-3 / 3600, rel=0.03) and not (tmp_path / "study").exists()


@pytest.mark.slow
def test_a_study_searches_resumes_and_holds_to_its_terms(tmp_path, data, monkeypatch):
    out, real_train, trained = tmp_path / "study", running.train, []

    def train(config, workdir):
        """Only the config's own rate trains, and the power fails once."""
        trained.append((workdir.name, config.seed))
        if len(trained) == 5:
            raise KeyboardInterrupt
        real_train(config, workdir)
        if config.generator.learning_rate != 1e-3:
            raise Diverged

    monkeypatch.setattr(running, "train", train)
    options = {"seeds": 2, "overrides": small(data), "search_rates": True}
    with pytest.raises(KeyboardInterrupt):
        study(["quickstart:circlegan"], out, **options)
    rows = study(["quickstart:circlegan"], out, **options)
    assert trained[3:] == [("seed0", 0), ("seed1", 1), ("seed1", 1)]
    assert not {seed for _, seed in trained[:3]} & {0, 1}

    scores, table = [row["fid_classifier"] for row in rows], (out / "table.md").read_text()
    mean, deviation = table.splitlines()[2].split("|")[5].split("±")
    assert float(mean) == pytest.approx(statistics.mean(scores), rel=0.01, abs=1e-4)
    assert float(deviation) == pytest.approx(statistics.stdev(scores), abs=0.01 * max(scores) + 1e-4)
    assert table.count("diverged") == 2 and load(out / rows[1]["workdir"]).config["seed"] == 1
    assert (out / "figure.png").exists() and (out / "samples.png").exists() and len(list(out.glob("grids/*"))) == 1

    moved = shutil.move(out, tmp_path / "moved")
    assert study(["quickstart:circlegan"], moved, **options) == rows and len(trained) == 6
    with pytest.raises(UserError, match="another steps"):
        study(["quickstart:circlegan"], moved, **options | {"overrides": small(data) | {"steps": 2}})


@pytest.mark.slow
def test_workers_share_a_users_config_at_equal_compute(tmp_path, data):
    (tmp_path / "mine.py").write_text(
        "from circlegan_jax import load_config\n"
        "def get_config():\n"
        "    return load_config('quickstart:circlegan', {'conditional': False})\n"
    )
    own = [flag for flag in flags(data) if "batch_size" not in flag and "metrics" not in flag]
    arguments = tmp_path / "mine.py", "--vary", "batch_size=8,16", "--equal_compute", "--seeds=1", "--workers=2"
    circlegan("study", *arguments, "--metrics=fid,gan_test", f"--out={tmp_path / 'study'}", *own)
    rows = list(csv.DictReader((tmp_path / "study" / "table.csv").read_text().splitlines()))
    assert [(row["config"], row["batch_size"], row["steps"]) for row in rows] == [
        ("mine", "8", "6"),
        ("mine", "16", "3"),
    ]
    logs = "".join(path.read_text() for path in tmp_path.glob("study/logs/*"))
    assert logs.count("Finished") == 2 and "gan_test" not in rows[0]
