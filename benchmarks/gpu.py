"""Everything that needs a GPU, in about an hour, with no network.

    python -m benchmarks.gpu --source=CIFAR10 --out=results [PIECE ...]

The pieces, in order, each under ten minutes:
reference, speed, contestants, speed_imagenet, compile_imagenet, train, train_more, score, photos, photos_large.
Each leaves its results in --out at once. --rehearse runs them all at a tiny size, on any machine.
"""

import argparse
import json
import os
import pathlib
import shutil
import subprocess
import sys

PIECES = (
    "reference",
    "speed",
    "contestants",
    "speed_imagenet",
    "compile_imagenet",
    "train",
    "train_more",
    "score",
    "photos",
    "photos_large",
)
TINY = ["batch_size=4", "generator.widths=16,16,16,16", "discriminator.widths=16,16,16,16"]
GRAPHS = "--xla_gpu_enable_command_buffer=+CONVOLUTION --xla_gpu_graph_min_graph_size=1"
OVERLAP = "--xla_gpu_command_buffer_scheduling_mode=CONCURRENT"
# What might be faster than the defaults: XLA's flags, and config fields. docs/performance.md says why none is one.
CONTESTANTS = {
    "defaults": ("", []),
    "one_iteration_a_dispatch": ("", ["steps_per_dispatch=1"]),
    "products_without_triton": ("--xla_gpu_enable_triton_gemm=false", []),
    "overlapping_kernels": (OVERLAP, []),
    "convolutions_in_graphs": (GRAPHS, []),
    "convolutions_in_graphs_overlapping": (f"{GRAPHS} {OVERLAP}", []),
    "fused_convolutions": ("--xla_gpu_experimental_enable_conv_fusion=true", []),
}
PAPER = {"gan_train": 87.0, "gan_test": 96.1}


class Pieces:
    """Each piece runs in a new process, which has the GPU to itself: sharing it slows compiling severalfold."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.out, self.rehearse = args, args.out, args.rehearse
        self.workdir = f"--workdir={args.workdir}"

    def python(self, log: str, *arguments: str, seconds: float = 0, **environment: str) -> None:
        """After `seconds`, if given, it gets SIGTERM, on which training saves."""
        with (self.out / f"{log}.log").open("a") as file:
            print(f"{log}: python {' '.join(arguments)}", flush=True)
            process = subprocess.Popen(
                [sys.executable, *arguments], stdout=file, stderr=file, env=os.environ | environment
            )
            try:
                if process.wait(seconds or None):
                    print(f"  failed: see {file.name}")
                    self.args.failed = True
            except subprocess.TimeoutExpired:
                process.terminate()
                process.wait()

    def reference(self) -> None:
        platforms = "cpu" if self.rehearse else "cuda,cpu"
        chosen = ["-k", "bfloat16" if self.rehearse else "not cpu"]  # A GPU would round the CPU's forms.
        tests = "tests/methods/test_reference.py", "tests/layers"
        self.python("reference", "-m", "pytest", *tests, *chosen, JAX_PLATFORMS=platforms, XLA_FLAGS="")

    def race(self, log: str, *arguments: str, tiny: list[str] = TINY, folder: str = "") -> None:
        size = ["--rounds=1", *(f"--set={field}" for field in tiny)] if self.rehearse else []
        common = f"--out={self.out / folder}", f"--torch_python={self.args.torch_python}"
        self.python(log, "-m", "benchmarks.speed", *arguments, *common, *size)

    def speed(self) -> None:
        self.race("speed", "cifar10", "--profile", f"--loop_seconds={1 if self.rehearse else 20}")
        if not self.rehearse:
            self.race("speed", "quickstart:circlegan", "--sides=eager", "--loop_seconds=0")

    def contestants(self) -> None:
        for name, (flags, fields) in CONTESTANTS.items():
            changes = [f"--set={field}" for field in (*fields, *(TINY if self.rehearse else []))]
            alone = "--torch_python=", "--loop_seconds=0", "--rounds=3", f"--out={self.out / name}"
            self.python("contestants", "-m", "benchmarks.speed", "cifar10", *alone, *changes, XLA_FLAGS=flags)
            if (timing := self.out / name / "speed_cifar10.json").exists():
                print(f"  {name}: {1e3 * json.loads(timing.read_text())['sides']['jax']['seconds']:.2f} ms")

    def compile_imagenet(self) -> None:
        side = "--sides=eager" if self.rehearse else "--sides=compile,graphs"
        self.race("compile_imagenet", "imagenet128", side, "--rounds=3", "--loop_seconds=0", folder="compiled")

    def speed_imagenet(self) -> None:
        """Two sides at batch 256 may not fit one GPU together. If so, ours is then timed alone."""
        tiny = [*TINY, "data.num_classes=10"]
        for name in (
            ("sagan_imagenet128",) if self.rehearse else ("imagenet128", "imagenet128_attention", "sagan_imagenet128")
        ):
            self.race("speed_imagenet", name, "--sides=eager", "--rounds=3", "--loop_seconds=0", tiny=tiny)
            if not (self.out / f"speed_{name}.json").exists():
                self.python(
                    "speed_imagenet",
                    "-m",
                    "benchmarks.speed",
                    name,
                    f"--out={self.out}",
                    "--torch_python=",
                    "--loop_seconds=0",
                )

    def train(self) -> None:
        """The run's length, and so its decay, is what the speed piece says will fit into both training pieces."""
        if not (timing := self.out / "speed_cifar10.json").exists():
            raise SystemExit(f"Run the speed piece first: {timing} sets the length of the run.")
        seconds = 60 * self.args.train_minutes
        steps = (
            20
            if self.rehearse
            else min(int(0.8 * 2 * seconds / json.loads(timing.read_text())["loop_seconds"]), 300_000)
        )
        fields = [f"data.source={self.args.source}", f"steps={steps}", *(TINY if self.rehearse else [])]
        self.python(
            "train",
            "main.py",
            "--config=cifar10",
            self.workdir,
            *(f"--config.{field}" for field in fields),
            seconds=seconds,
        )
        if (metrics := self.args.workdir / "metrics.jsonl").exists():
            (self.out / "metrics.jsonl").write_bytes(metrics.read_bytes())

    train_more = train

    def photos(self, size: int = 64, recipes: tuple[str, ...] = ("folder", "folder:hinge", "folder:r3gan")) -> None:
        """The race of recipes, and whether a budget's sizes and its timing suit a GPU."""
        minutes, size = (0.5, 16) if self.rehearse else (6 / len(recipes), size)
        flags = [f"--source={self.args.photos or self.args.source}", f"--image_size={size}", f"--minutes={minutes}"]
        flags += [f"--judge={self.args.judge}", f"--out={self.args.workdir}_race{size}"]
        for recipe in recipes[:1] if self.rehearse else recipes:
            local = [f"--set=discriminator.pretrained={self.args.resnet}"] * (
                bool(self.args.resnet) and "r3gan" not in recipe
            )
            self.python("photos", "-m", "benchmarks.race", recipe, *flags, *local)
        for path in pathlib.Path(f"{self.args.workdir}_race{size}").glob("*.*"):
            if path.suffix in (".json", ".png"):
                shutil.copy(path, self.out / f"{size}px-{path.name}")

    def photos_large(self) -> None:
        self.photos(256, ("folder",))

    def score(self) -> None:
        self.python("score", "main.py", "sample", self.workdir, "--num=100", f"--out={self.out / 'samples.png'}")
        shutil.rmtree(self.out / "generator", ignore_errors=True)  # an earlier run of this piece
        self.python("score", "-m", "benchmarks.half_export", str(self.args.workdir), str(self.out / "generator"))
        schedule = (
            ["--classifier_steps=3", "--classifier_depth=8", "--num=100"]
            if self.rehearse
            else ["--classifier_steps=6000"]
        )
        self.python(
            "score",
            "main.py",
            "evaluate",
            self.workdir,
            "--metrics=gan_train,gan_test",
            *schedule,
            f"--out={self.out / 'scores.json'}",
        )
        if (self.out / "scores.json").exists():
            scores = json.loads((self.out / "scores.json").read_text())
            for name, published in PAPER.items():
                print(f"{name}: {scores[name]:.1f}; the paper, with its full schedules: {published}")
            print(f"gan_train of real images under this schedule: {scores['protocol']['gan_train_of_real_images']:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pieces", nargs="*", metavar="PIECE")
    parser.add_argument("--source", required=True, help="CIFAR-10 with a test split, as any source")
    parser.add_argument("--out", type=pathlib.Path, required=True)
    parser.add_argument("--workdir", type=pathlib.Path, help="for the checkpoints, which are large (default: runs/gpu)")
    parser.add_argument("--photos", help="for the race of recipes (default: --source)")
    parser.add_argument("--resnet", default="", help="with no network, a copy of timm/resnet18.a1_in1k")
    parser.add_argument("--judge", default="", help="likewise, of facebook/dinov2-small")
    parser.add_argument("--torch_python", default=".venv-peers/bin/python")
    parser.add_argument("--train_minutes", type=float, default=6, help="of each training piece")
    parser.add_argument("--rehearse", action="store_true")
    args = parser.parse_args(namespace=argparse.Namespace(failed=False))
    if unknown := set(args.pieces) - set(PIECES):
        parser.error(f"the pieces are {', '.join(PIECES)}, not {', '.join(unknown)}")
    args.workdir = args.workdir or pathlib.Path("runs/gpu_rehearsal" if args.rehearse else "runs/gpu")
    args.out.mkdir(parents=True, exist_ok=True)
    for piece in args.pieces or PIECES:
        getattr(Pieces(args), piece)()
    sys.exit(args.failed)


if __name__ == "__main__":
    main()
