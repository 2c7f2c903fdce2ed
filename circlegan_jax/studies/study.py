"""`study`: trains several configs over seeds and varied fields, scores them alike, and tabulates them."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from circlegan_jax.data.sources import absolute_source
from circlegan_jax.studies import costs, summary
from circlegan_jax.studies.plan import Configs, Plan, arms_of
from circlegan_jax.studies.records import Records
from circlegan_jax.studies.running import Worker
from circlegan_jax.studies.workers import run_workers, worker_count
from circlegan_jax.support import files, schema
from circlegan_jax.support.console import say


def study(
    configs: Configs = (),
    out: files.PathLike = "runs/study",
    *,
    table: str | None = None,
    seeds: int = 3,
    overrides: Mapping[str, Any] | None = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    reference: files.PathLike | None = None,
    equal_compute: bool = False,
    search_rates: bool = False,
    workers: int | None = None,
    dry_run: bool = False,
) -> list[dict[str, Any]]:
    """Trains and scores each config for each seed, prints the table, and returns a row for each run.

    `configs` has shipped configs' names and files, or maps titles to loaded configs. `table` puts the rows of a paper's
    table before them. `overrides` sets dotted fields in all of them, and `vary` gives each field's values to try, as in
    `{"head.score": ["real", "mult"]}`. The other keywords are the flags of `circlegan study`.

    `out` gets table.md, table.csv, figure.png, grids and every run's workdir. The same call resumes, and several
    processes that make it at once share the runs. A dry run only prints the hours that it would take.
    """
    configs = [configs] if isinstance(configs, str | os.PathLike) else configs
    arms = arms_of(configs, table, overrides or {}, vary or {})
    seeds = schema.checked(seeds, schema.PositiveInt, "seeds")
    plan = Plan(arms, seeds, equal_compute, search_rates, absolute_source(str(reference or "")))
    plan.check()
    if dry_run:
        say(costs.forecast(plan))
        return []
    records = Records.at(out)
    if (count := worker_count(workers)) > 1:
        run_workers(plan, records, count)
    else:
        Worker(plan, records).work()
    say(f"\n{(records.path / 'table.md').read_text('utf-8')}\nThe tables and the pictures are in {records.path}")
    return summary.run_rows(plan, records)
