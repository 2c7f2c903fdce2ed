"""A study's tables, figure and sheet of samples, from the methods that have finished."""

import dataclasses
import pathlib
import statistics
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from PIL import Image

from benchmarks.study.plans import Plan
from circlegan_jax import load
from circlegan_jax.config.sections import Weights
from circlegan_jax.data import grids
from circlegan_jax.reporting import plots
from circlegan_jax.support import files
from circlegan_jax.support.errors import listing

SAMPLES = 16


class Column(NamedTuple):
    heading: str
    digits: int

    def text(self, value: float) -> str:
        return f"{value:.{self.digits}f}"

    def mean_and_range(self, values: list[float]) -> str:
        if len(values) < 2:
            return self.text(values[0]) if values else "none"
        return f"{self.text(statistics.mean(values))} ({self.text(min(values))} to {self.text(max(values))})"


COLUMNS = {
    "gan_train": Column("GAN-train ↑", 1),
    "gan_test": Column("GAN-test ↑", 1),
    "precision": Column("precision ↑", 2),
    "recall": Column("recall ↑", 2),
    "distance": Column("distance ↓", 3),
    "imbalance": Column("imbalance ↓", 1),
}


@dataclasses.dataclass(frozen=True)
class Row:
    method: str
    folder: pathlib.Path
    result: dict[str, Any]
    weights: Weights

    @property
    def title(self) -> str:
        return f"{self.method}, {self.weights}" if len(self.result["weights"]) > 1 else self.method

    @property
    def finished(self) -> list[dict[str, float]]:
        """The scores of each seed that did not diverge."""
        return [scores[self.weights] for scores in self.result["seeds"] if scores]

    @property
    def seeds(self) -> str:
        diverged = len(self.result["seeds"]) - len(self.finished)
        return f"{len(self.finished)}, and {diverged} diverged" if diverged else str(len(self.finished))

    def values(self, metric: str) -> list[float]:
        return [scores[metric] for scores in self.finished if metric in scores]


def _markdown(lines: list[list[str]]) -> str:
    heading, *rest = (f"| {' | '.join(cells)} |\n" for cells in lines)
    return heading + "|---" * len(lines[0]) + "|\n" + "".join(rest)


def score_table(rows: list[Row], plan: Plan, reals: dict[str, float]) -> str:
    lines = [["", "seeds", "steps", *(COLUMNS[metric].heading for metric in plan.metrics)]]
    for row in rows:
        scores = (COLUMNS[metric].mean_and_range(row.values(metric)) for metric in plan.metrics)
        lines.append([row.title, row.seeds, f"{row.result['steps']:,}", *scores])
    lines.append(["real images", "", "", *(COLUMNS[metric].text(reals[metric]) for metric in plan.metrics)])
    return _markdown(lines)


def search_table(rows: list[Row]) -> str:
    """The chosen rate is in bold."""
    rates = sorted({rate for row in rows for rate, _ in row.result["search"]})
    lines = [["distance at rate", *(f"{rate:.2g}" for rate in rates)]]
    for row in rows:
        tried = {rate: "diverged" if d is None else COLUMNS["distance"].text(d) for rate, d in row.result["search"]}
        tried[row.result["rate"]] = f"**{tried[row.result['rate']]}**"
        lines.append([row.title, *(tried.get(rate, "") for rate in rates)])
    return _markdown(lines)


def course_table(rows: list[Row]) -> str:
    names = {name for row in rows for scores in row.finished for name in scores}
    steps = sorted(int(name.removeprefix("distance_at_")) for name in names if name.startswith("distance_at_"))
    lines = [["distance at step", *(f"{step:,}" for step in steps)]]
    for row in rows:
        lines.append([row.title, *(COLUMNS["distance"].mean_and_range(row.values(f"distance_at_{n}")) for n in steps)])
    return _markdown(lines)


def figure(rows: list[Row], plan: Plan, reals: dict[str, float]) -> Image.Image:
    page = Figure((11, 1.1 + 0.3 * len(rows)), layout="constrained")
    for axes, metric in zip(page.subplots(1, len(plan.metrics), sharey=True), plan.metrics, strict=True):
        for place, row in enumerate(rows):
            if values := row.values(metric):
                axes.plot(values, [place] * len(values), "o", color=plots.FAKE, alpha=0.7)
                axes.plot(statistics.mean(values), place, "|", color="black", markersize=14)
        axes.axvline(reals[metric], color=plots.REAL, linestyle="--")
        axes.set(title=COLUMNS[metric].heading, ylim=(len(rows) - 0.5, -0.5))
        axes.set_yticks(range(len(rows)), [row.title for row in rows])
        axes.grid(alpha=0.25)
    page.supxlabel("A dot is a seed, a tick is their mean, and the dashed line is real images.", fontsize=9)
    return plots.to_image(page)


def sample_sheet(rows: list[Row]) -> Image.Image:
    """Of the first seed."""
    images = [list(load(row.folder / row.result["workdir"], weights=row.weights).sample(SAMPLES)) for row in rows]
    return grids.table(images, [row.title for row in rows])


def write(out: pathlib.Path, plan: Plan, reals: dict[str, float]) -> str:
    rows, unfinished = [], []
    for name, method in plan.methods.items():
        if (path := out / name / "result.json").exists():
            result = files.read_json(path)
            rows += [Row(method.title, path.parent, result, weights) for weights in result["weights"]]
        else:
            unfinished.append(name)
    text = score_table(rows, plan, reals) + "\n" + (search_table(rows) if plan.contest else course_table(rows))
    if unfinished:
        text += f"\nNot finished: {listing(unfinished)}.\n"
    files.write_bytes(out / "table.md", text.encode())
    if rows:
        grids.save_image(figure(rows, plan, reals), out / "figure.png")
    if trained := [row for row in rows if row.result["seeds"][0]]:
        grids.save_image(sample_sheet(trained), out / "samples.png")
    return f"{text}\nThe tables and the pictures are in {out}"
