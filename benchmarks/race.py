"""Judges the runs of a study, and other trainers' samples, against the CPU-seconds that each was given.

    circlegan study folder --config.data.source=PHOTOS --vary minutes=2,5,20 --out=race
    python -m benchmarks.race race --rival "their trainer" 1200 samples.npz

The study's folder gets race.json, race.png, and real photos beside each entrant's.
"""

import argparse
import csv
import functools
import json
import pathlib
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

import circlegan_jax
from circlegan_jax.data import grids
from circlegan_jax.data.pixels.images import CORES, as_rgb
from circlegan_jax.evaluation import dinov2, metrics, neighbours, weights
from circlegan_jax.support import files, hub

COUNT, SIDE = 1000, 112  # small enough to score a run in seconds, and so unlike any published protocol


class Judge:
    """DINOv2-small's features of 1,000 samples against those of 1,000 reals. No recipe trains on that network."""

    def __init__(self, reals: circlegan_jax.Dataset, local_weights: str) -> None:
        name, remedy = "model.safetensors", "Give a copy of its folder as --judge."
        path = (
            weights.local_file(local_weights, name)
            if local_weights
            else hub.hub_file("facebook/dinov2-small", name, remedy)
        )
        self.weights, self.reals = jax.device_put(dinov2.fit_positions(weights.read_tensors(path), SIDE)), reals
        self.order = np.random.RandomState(0).permutation(len(reals))

    def features(self, images: np.ndarray) -> np.ndarray:
        rows, columns = (dinov2.bicubic_matrix(side, SIDE).astype(np.float32) for side in images.shape[1:3])
        large = np.einsum("ai,bj,nijc->nabc", rows, columns, as_rgb(images), optimize=True).clip(0, 255)
        parts = np.array_split(large, -(-len(large) // 50))
        return np.concatenate([jax.jit(dinov2.dinov2)(self.weights, part)[0] for part in parts])

    @functools.cached_property
    def real_features(self) -> np.ndarray:
        return self.features(self.reals.read(self.order[:COUNT])[0])

    def samples_of(self, model: circlegan_jax.Model) -> np.ndarray:
        """With the labels of the reals that a picture sets beside them."""
        labels = np.resize(self.reals.labels[self.order[::-1]], COUNT) if model.class_names else None
        return model.sample(COUNT, labels)

    def score(self, images: np.ndarray, picture: str) -> dict[str, float]:
        """It also writes the first samples, as they came, to the right of real images."""
        reals, gap = self.reals.read(np.resize(self.order[::-1], 36))[0], np.full_like(images[0], 255)
        lines = [[*reals[at : at + 6], gap, *images[at : at + 6]] for at in range(0, 36, 6)]
        grids.save_image(grids.table(lines), picture)
        fake = self.features(images[:COUNT])
        near = neighbours.neighbour_metrics(self.real_features, fake)
        distance = metrics.frechet_distance_of_rows(fake, self.real_features)
        return {
            "distance": round(distance),
            "coverage": round(near["coverage"], 3),
            "recall": round(near["recall"], 3),
            "nearest": round(near["nearest"], 2),
        }


def plot(results: list[dict[str, Any]], path: pathlib.Path) -> None:
    figure = Figure((10, 3.8), layout="constrained")
    titles = {"distance": "distance (lower is better)", "coverage": "coverage (higher is better)"}
    for axes, (score, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for index, name in enumerate(dict.fromkeys(result["name"] for result in results)):
            own = [result for result in results if result["name"] == name]
            costs = sorted({one["charged"] for one in own})
            means = [np.mean([one[score] for one in own if one["charged"] == cost]) for cost in costs]
            axes.plot(costs, means, "_-", color=f"C{index}", markersize=16)
            axes.plot(
                [one["charged"] for one in own], [one[score] for one in own], "o", color=f"C{index}", ms=4, label=name
            )
        axes.set(title=title, xlabel="CPU-seconds" if jax.default_backend() == "cpu" else "seconds", xscale="log")
        axes.xaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:,.0f}", minor_locator=NullLocator()
        )
        axes.grid(alpha=0.25)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", type=pathlib.Path)
    parser.add_argument("--judge", default="", help="a local copy of facebook/dinov2-small")
    parser.add_argument("--rival", nargs=3, action="append", default=[], metavar=("NAME", "CPU_SECONDS", "SAMPLES"))
    args = parser.parse_args()
    rows = [row for row in csv.DictReader((args.study / "table.csv").open()) if row["status"] != "diverged"]
    data = circlegan_jax.load(args.study / rows[0]["workdir"]).config["data"]
    judge = Judge(circlegan_jax.open_dataset(data["source"], data["image_size"], 3), args.judge)
    results: list[dict[str, Any]] = []

    def enter(name: str, charged: float, images: np.ndarray, **facts: Any) -> None:
        scores = judge.score(images, str(args.study / f"entrant{len(results)}.png"))
        results.append({"name": name, "charged": round(charged), **facts, **scores})
        print(json.dumps(results[-1]), flush=True)

    for row in rows:  # A budget pays for compiling too, and for every core.
        model = circlegan_jax.load(args.study / row["workdir"])
        seconds = 60 * model.config["minutes"] or float(row["seconds"])
        charged = seconds * (CORES if jax.default_backend() == "cpu" else 1)
        enter(row["config"], charged, judge.samples_of(model), workdir=row["workdir"], steps=model.step)
    for name, charged, samples in args.rival:
        enter(name, float(charged), np.load(samples)["images"])
    files.write_json(args.study / "race.json", {"entrants": results})
    plot(results, args.study / "race.png")


if __name__ == "__main__":
    main()
