"""Races recipes of `folder` on the same photos: each one's score against the CPU-seconds that it was given.

    python -m benchmarks.race --source=PHOTOS --out=race --minutes 5 20 --seeds 3 folder folder:hinge
    python -m benchmarks.race --source=PHOTOS --out=race --rival "their trainer" 1200 samples.npz

The same command goes on from where it stopped. --out gets race.json, race.png, and real photos beside each run's.
"""

import argparse
import functools
import json
import os
import pathlib
import subprocess
import sys
import time
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

import circlegan_jax
from circlegan_jax.data import grids
from circlegan_jax.data.images import CORES, as_rgb
from circlegan_jax.evaluation import dinov2, metrics, neighbours, weights
from circlegan_jax.support import hub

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


def entered(args: argparse.Namespace, judge: Judge, recipe: str, minutes: float, seed: int) -> dict[str, Any]:
    """Trains through the command, from an empty cache, so that decoding and compiling count."""
    workdir = args.out / f"{recipe.replace(':', '_')}-{minutes:g}-{seed}"
    if workdir.exists():
        raise SystemExit(f"{workdir} holds a run that was cut short, whose time is unknown. Remove it.")
    fields = [f"data.source={args.source}", f"data.image_size={args.image_size}", f"minutes={minutes}", f"seed={seed}"]
    command = ["-m", "circlegan_jax", f"--config={recipe}", f"--workdir={workdir}"]
    command += [f"--config.{field}" for field in (*fields, *args.set)]
    start = time.monotonic()
    subprocess.run([sys.executable, *command], check=True, env=os.environ | {"CIRCLEGAN_CACHE": f"{workdir}.cache"})
    seconds, model = time.monotonic() - start, circlegan_jax.load(workdir)
    on_cpu = jax.default_backend() == "cpu"
    cost = {"seconds": round(seconds), "charged": round(seconds * (CORES if on_cpu else 1))}
    scores = judge.score(judge.samples_of(model), f"{workdir}.png")
    return {"name": recipe, "minutes": minutes, "seed": seed, "steps": model.step, **cost, **scores}


def plot(results: list[dict[str, Any]], path: pathlib.Path) -> None:
    figure = Figure((10, 3.8), layout="constrained")
    titles = {"distance": "distance (lower is better)", "coverage": "coverage (higher is better)"}
    for axes, (score, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for index, name in enumerate(dict.fromkeys(result["name"] for result in results)):
            own = [result for result in results if result["name"] == name]
            budgets = [
                [one for one in own if one["minutes"] == minutes] for minutes in sorted({r["minutes"] for r in own})
            ]
            means = [[np.mean([one[key] for one in group]) for group in budgets] for key in ("charged", score)]
            axes.plot(*means, "_-", color=f"C{index}", markersize=16)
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
    parser.add_argument("recipes", nargs="*", metavar="CONFIG")
    parser.add_argument("--source", required=True)
    parser.add_argument("--out", type=pathlib.Path, required=True)
    parser.add_argument("--image_size", default="64")
    parser.add_argument("--minutes", type=float, nargs="+", default=[5])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--set", action="append", default=[], metavar="FIELD=VALUE")
    parser.add_argument("--judge", default="", help="a local copy of facebook/dinov2-small")
    parser.add_argument("--rival", nargs=3, action="append", default=[], metavar=("NAME", "CPU_SECONDS", "SAMPLES"))
    args = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The judge shares a GPU with each run.
    args.out.mkdir(parents=True, exist_ok=True)
    course, terms = args.out / "course.json", json.dumps([args.source, args.image_size, args.set])
    if course.exists() and course.read_text() != terms:
        raise SystemExit(f"{args.out} holds a race with other --source, --image_size or --set. Use a new --out.")
    course.write_text(terms)
    judge, file = Judge(circlegan_jax.open_dataset(args.source, args.image_size, 3), args.judge), args.out / "race.json"
    results = json.loads(file.read_text()) if file.exists() else []

    def record(result: dict[str, Any]) -> None:
        results.append(result)
        file.write_text("[\n" + ",\n".join(map(json.dumps, results)) + "\n]\n")
        print(json.dumps(result), flush=True)
        plot(results, args.out / "race.png")

    for name, seconds, samples in args.rival:
        entrant = {"name": name, "minutes": float(seconds) / 60, "samples": pathlib.Path(samples).stem}
        if not any(entrant.items() <= result.items() for result in results):
            scores = judge.score(np.load(samples)["images"], f"{args.out / str(entrant['samples'])}.png")
            record({**entrant, "charged": int(seconds), **scores})
    for entry in (
        (recipe, minutes, seed) for recipe in args.recipes for minutes in args.minutes for seed in range(args.seeds)
    ):
        if entry not in [(result["name"], result["minutes"], result.get("seed")) for result in results]:
            record(entered(args, judge, *entry))


if __name__ == "__main__":
    main()
