"""Times every command and Python call, start-up included, on a small model and on `folder`'s.

    python -m benchmarks.commands [WORD ...]

With words, it trains, and then times only the rows whose names hold one of them.
"""

import os
import pathlib
import resource
import shlex
import subprocess
import sys
import tempfile
import time

DATA = "--config.data.source=builtin:fashion_mnist"
# The config, and how many images the commands that take a number are asked for.
SIZES = {"small": ("--config=quickstart", 100), "large": (f"--config=folder {DATA}", 1000)}
TRAINING = {
    "two steps, cold": "{config} --config.steps=2 --workdir=cold",
    "two steps, compiled before": "{config} --config.steps=2 --workdir=run",
}
COMMANDS = {
    "--help": "--help",
    "a misspelt field": "{config} --config.generator.learnig_rate=1",
    "--dry_run": "{config} --dry_run",
    "sample": "sample --workdir=run --num={num} --out=grid.png",
    "sample to an .npz": "sample --workdir=run --num={num} --out=samples.npz",
    "interpolate": "interpolate --workdir=run --out=paths.gif",
    "nearest": "nearest --workdir=run",
    "sample --keep=0.5": "sample --workdir=run --num={num} --keep=0.5 --out=grid.png",
    "project": "project --workdir=run --images=samples.npz --num={few}",
    "export to ONNX": "export --workdir=run --out=g.onnx",
    "export": "export --workdir=run --out=exported",
    "sample from an export": "sample --workdir=exported --num={num} --out=grid.png",
    "report": "report --workdir=run",
    "report --compare": "report --workdir=run --compare cold",
    "prepare": "prepare --source=builtin:fashion_mnist --image_size=128 --out=prepared",
    "evaluate": "evaluate --workdir=run --extractor=classifier --classifier_steps=20 --metrics=fid,recall --num={num}",
    "tsne": "tsne --workdir=run --classifier_steps=20 --num=50",
}
CALLS = {
    "load().sample()": "load('run').sample({num})",
    "load().embed()": "load('run').embed(numpy.zeros(({num}, 32, 32, 3), 'uint8'))",
    "load_config()": "load_config('cifar10')",
    "open_dataset()": "open_dataset('builtin:fashion_mnist', 64, 3)",
}


def timed(arguments: list[str], folder: pathlib.Path) -> str:
    def busy() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    environment = os.environ | {"CIRCLEGAN_CACHE": str(folder / "cache")}
    start, before = time.perf_counter(), busy()
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode and "Did you mean" not in done.stderr:
        raise SystemExit(done.stderr)
    return f"{time.perf_counter() - start:.1f} ({busy() - before:.1f})"


def main(scratch: pathlib.Path, words: list[str]) -> None:
    jobs = {name: ["-m", "circlegan_jax", *shlex.split(line)] for name, line in (TRAINING | COMMANDS).items()}
    jobs |= {name: ["-c", f"import circlegan_jax, numpy; circlegan_jax.{call}"] for name, call in CALLS.items()}
    print(f"| seconds (CPU-seconds) | {' | '.join(SIZES)} |")
    for name, arguments in jobs.items():
        if name in TRAINING or not words or any(word in name for word in words):
            cells = []
            for size, (config, num) in SIZES.items():
                (scratch / size).mkdir(exist_ok=True)
                filled = [part for word in arguments for part in (config.split() if word == "{config}" else [word])]
                cells.append(
                    timed([word.format(num=num, few=2 if num < 1000 else 8) for word in filled], scratch / size)
                )
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(pathlib.Path(temporary), sys.argv[1:])
