"""Which pieces the GPU list starts, and when. `python -m benchmarks.gpu --rehearse` runs the pieces themselves."""

import json
import time

import pytest

from benchmarks.gpu.__main__ import Queue
from benchmarks.gpu.job import Job
from benchmarks.gpu.pieces import pieces_of


def startable(tmp_path, seconds_left, step=0, outliers=0.0):
    """With the paper's run under way at that step, at 4 ms a step."""
    job = Job("", tmp_path, tmp_path, "", "", "", paper_steps=300_000, classifier_steps=10_000, rehearse=False)
    (run := tmp_path / "paper").mkdir()
    rows = ({"step": logged, "seconds_per_step": 0.004} for logged in range(100, step + 1, 100))
    (run / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (run / "health.json").write_text(json.dumps({"checks": [{"step": step, "outliers": outliers}]}))
    paper, *others = pieces_of(job)
    queue = Queue(job, others, time.monotonic() + seconds_left, {"main": (paper, None)})
    return [piece.name for piece in others if queue.may_start(piece, queue.spare_seconds())]


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ((9000, 500), []),  # still tuning its kernels
        ((9000, 10_000), ["classifier_of_reals", "steady"]),
        ((9000, 10_000, 0.05), ["classifier_of_reals", "held_norms", "float32", "steady", "held_rms"]),
        ((1350, 10_000, 0.05), ["classifier_of_reals", "held_norms", "held_rms"]),
        ((1300, 10_000, 0.05), []),
    ],
)
def test_other_pieces_get_only_what_the_papers_run_can_spare(tmp_path, state, expected):
    assert startable(tmp_path, *state) == expected
