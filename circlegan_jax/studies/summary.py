"""A study's tables, figure and grids, from the runs that have finished."""

import csv
import dataclasses
import io
import re
import statistics
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from circlegan_jax.data import grids
from circlegan_jax.evaluation.evaluator import is_better
from circlegan_jax.runs.loading import load
from circlegan_jax.studies.plan import Arm, Plan
from circlegan_jax.studies.records import Record, Records, read
from circlegan_jax.support import files

SAMPLES = 20  # in an arm's row of samples.png


@dataclasses.dataclass(frozen=True)
class Outcome:
    """An arm, with the results that it has so far."""

    arm: Arm
    setup: Record
    results: dict[int, Record]  # by the run's number

    @classmethod
    def of_all(cls, plan: Plan, records: Records) -> list["Outcome"]:
        outcomes = []
        for arm in plan.arms:
            results = {index: read(records.result(records.workdir(arm, index))) for index in range(plan.seeds)}
            finished = {index: result for index, result in results.items() if result}
            outcomes.append(cls(arm, read(records.setup(arm)) or {}, finished))
        return outcomes

    @property
    def scored(self) -> dict[int, Record]:
        """Those that did not diverge."""
        return {index: result for index, result in self.results.items() if result["scores"]}

    def values(self, metric: str) -> list[float]:
        return [result["scores"][metric] for result in self.scored.values() if metric in result["scores"]]

    def seeds(self, planned: int) -> str:
        counts = {"not sound": sum(bool(result["faults"]) for result in self.scored.values())}
        counts |= {"more diverged": len(self.results) - len(self.scored), "to come": planned - len(self.results)}
        remarks = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
        return f"{len(self.scored)} ({remarks})" if remarks else str(len(self.scored))


def markdown(lines: list[list[str]]) -> str:
    """A table whose first line is its heading. No cell's text can become a tag, a link or an edge."""
    cells = [[re.sub(r"[\\|<\[`*]", r"\\\g<0>", " ".join(cell.split())) for cell in line] for line in lines]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in cells)


def spread(values: list[float]) -> str:
    """The mean, to three figures, and the standard deviation between seeds."""
    if not values or not np.isfinite(values).all():
        return "nan" if values else ""
    mean = statistics.mean(values)
    digits = min(max(2 - int(np.floor(np.log10(abs(mean)))), 0), 4) if mean else 2
    return f"{mean:,.{digits}f}" + (f" ± {statistics.stdev(values):,.{digits}f}" if len(values) > 1 else "")


def _metrics(outcomes: list[Outcome]) -> list[str]:
    return list(dict.fromkeys(name for one in outcomes for result in one.scored.values() for name in result["scores"]))


def _heading(metric: str) -> str:
    return metric if metric.startswith("nearest") else f"{metric} {'↓' if is_better(metric, 0, 1) else '↑'}"


def _score_table(outcomes: list[Outcome], seeds: int, reals: dict[str, float]) -> str:
    metrics = _metrics(outcomes)
    published = list(dict.fromkeys(name for one in outcomes if one.arm.paper for name in one.arm.paper.published))
    lines = [["", "seeds", "steps", "minutes", *map(_heading, metrics), *(f"published {name}" for name in published)]]
    notes: dict[str, int] = {}
    for one in outcomes:
        results, theirs = one.scored.values(), one.arm.paper.published if one.arm.paper else {}
        differences = dict.fromkeys(wording for result in results for wording in result["differences"])
        marks = sorted(notes.setdefault(wording, len(notes) + 1) for wording in differences)
        steps = f"{statistics.mean(result['steps'] for result in results):,.0f}" if results else ""
        minutes = f"{statistics.mean(result['seconds'] for result in results) / 60:,.1f}" if results else ""
        title = one.arm.title + (f" (notes {', '.join(map(str, marks))})" if marks else "")
        scores = [spread(one.values(metric)) for metric in metrics]
        lines.append([title, one.seeds(seeds), steps, minutes, *scores, *(str(theirs.get(n, "")) for n in published)])
    if reals:
        scores = [spread([reals[metric]] if metric in reals else []) for metric in metrics]
        lines.append(["held-out real images", "", "", "", *scores, *[""] * len(published)])
    text = markdown(lines) + "\nA cell has the mean over seeds, and their standard deviation.\n"
    if notes:
        text += (
            "\nOurs do not compare with the published scores where a row has notes. It differs from its paper by:\n\n"
        )
    return text + "".join(f"{number}. {wording}\n" for wording, number in notes.items())


def _search_table(outcomes: list[Outcome]) -> str:
    searched = [one for one in outcomes if one.setup.get("search")]
    factors = sorted({factor for one in searched for factor, _ in one.setup["search"]})
    lines = [["the first metric, at rates times", *(f"{factor:.2g}" for factor in factors), "chosen"]]
    for one in searched:
        tried = {factor: "diverged" if value is None else spread([value]) for factor, value in one.setup["search"]}
        lines.append([one.arm.title, *(tried.get(factor, "") for factor in factors), f"{one.setup['rate_factor']:.2g}"])
    return f"\nRates were chosen on a seed that is not among those above.\n\n{markdown(lines)}" if searched else ""


def run_rows(plan: Plan, records: Records) -> list[dict[str, Any]]:
    """The rows of table.csv: one for each finished run."""
    return [
        {
            "config": one.arm.name,
            **one.arm.varied,
            "seed": one.arm.config["seed"] + index,
            "status": "diverged" if not result["scores"] else "not sound" if result["faults"] else "finished",
            "steps": result["steps"],
            "seconds": round(result["seconds"], 1),
            "rate_factor": one.setup["rate_factor"],
            **result["scores"],
            **result["health"],
            "workdir": str(records.workdir(one.arm, index).relative_to(records.path)),
        }
        for one in Outcome.of_all(plan, records)
        for index, result in one.results.items()
    ]


def write_tables(plan: Plan, records: Records) -> None:
    outcomes, reals = Outcome.of_all(plan, records), read(records.reals) or {"scores": {}}
    text = _score_table(outcomes, plan.seeds, reals["scores"]) + _search_table(outcomes)
    files.write_bytes(records.path / "table.md", text.encode())
    rows, content = run_rows(plan, records), io.StringIO()
    writer = csv.DictWriter(content, list(dict.fromkeys(name for row in sorted(rows, key=len)[::-1] for name in row)))
    writer.writeheader()
    writer.writerows(rows)
    files.write_bytes(records.path / "table.csv", content.getvalue().encode())


def write_pictures(plan: Plan, records: Records) -> None:
    """Samples are those of each arm's first seed that did not diverge, as they came."""
    outcomes, strips = [one for one in Outcome.of_all(plan, records) if one.scored], {}
    for one in outcomes:
        model = load(records.workdir(one.arm, min(one.scored)), weights=one.arm.settings.evaluation.weights)
        grids.save_image(model.grid(), records.path / "grids" / f"{one.arm.folder}.png")
        strips[one.arm.title] = list(model.sample(SAMPLES))
    if len({images[0].shape for images in strips.values()}) == 1:
        grids.save_image(grids.table(list(strips.values()), list(strips)), records.path / "samples.png")
    if outcomes:
        _figure(outcomes).savefig(content := io.BytesIO(), format="png", dpi=110)
        files.write_bytes(records.path / "figure.png", content.getvalue())


def _figure(outcomes: list[Outcome]) -> Figure:
    metrics, longest = _metrics(outcomes), max(len(one.arm.title) for one in outcomes)
    page = Figure((0.5 + 0.08 * longest + 2.4 * len(metrics), 1.3 + 0.3 * len(outcomes)), layout="constrained")
    for axes, metric in zip(page.subplots(1, len(metrics), sharey=True, squeeze=False)[0], metrics, strict=True):
        for place, one in enumerate(outcomes):
            if values := one.values(metric):
                axes.plot(values, [place] * len(values), "o", color="C1", alpha=0.7)
                axes.plot(statistics.mean(values), place, "|", color="black", markersize=14)
        axes.set_title(_heading(metric), fontsize=10)
        axes.set_ylim(len(outcomes) - 0.5, -0.5)
        axes.set_yticks(range(len(outcomes)), [one.arm.title for one in outcomes], parse_math=False)
        axes.grid(alpha=0.25)
    page.supxlabel("A dot is a seed, and a tick is their mean.", fontsize=9)
    return page
