"""Every command and flag."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from circlegan_jax.support.config_files import summaries
from circlegan_jax.support.errors import suggestion

SOURCE = "a folder, a zip or tar archive, an .npz or .npy, prepared data, or tfds:NAME"
OVERWRITE = "let --out replace a file that is not an earlier output of this kind"
METRICS = "fid, is, kid, precision, recall, density, coverage, nearest, class_fid, gan_train, gan_test, gan_mixed"
KEEP = "draw more, and keep this share: those of each class that D finds most real"
EXAMPLES = """With no command it trains:
  circlegan --config=quickstart
  circlegan --config=folder --config.data.source=~/photos --config.data.image_size=64
  circlegan --config=imagenet128 --dry_run --target=h100
  circlegan sample --workdir=runs/quickstart --num=100 --out=grid.png

`circlegan COMMAND --help` lists a command's flags."""


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"Error: {message}\nSee `{self.prog} --help`.\n")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text!r}")
    return int(text)


def point(text: str) -> tuple[float, float]:
    across, down = text.split(",")
    return float(across), float(down)


def variation(text: str) -> tuple[str, list[str]]:
    """FIELD=A,B. A comma inside brackets belongs to its value."""
    field, equals, values = text.partition("=")
    if not (field and equals and values):
        raise argparse.ArgumentTypeError(f"write FIELD=A,B, not {text!r}")
    return field, [value.strip() for value in re.split(r",(?![^(\[]*[)\]])", values)]


def _model_flags(command: Parser, required: bool = True) -> None:
    command.add_argument(
        "--workdir", required=required, help="a run, one of its checkpoints, an export, or hf://OWNER/NAME"
    )
    command.add_argument("--step", help="a kept step, or best (default: the latest)")
    command.add_argument(
        "--weights", choices=("averaged", "raw"), help="G's averaged weights, or the raw ones of the paper"
    )


def _drawing_flags(
    command: Parser, num: int, out: str, counted: str = "images", kinds: str = "a .png, .jpg or .webp"
) -> None:
    _model_flags(command)
    command.add_argument("--num", type=positive, default=num, help=f"how many {counted} (default: {num})")
    command.add_argument("--classes", help="names or indices, with commas, taken in turn (default: all)")
    command.add_argument("--seed", type=int, default=0, help="picks the latents")
    command.add_argument("--truncation", type=float, help="keep latents within plus or minus this; 0.5 to 2 is usual")
    command.add_argument("--out", default=out, help=f"{kinds} (default: {out})")
    command.add_argument("--overwrite", action="store_true", help=OVERWRITE)


def _source_flags(command: Parser) -> None:
    command.add_argument("--split", help="of a source that has splits (default: train, or the run's)")
    command.add_argument("--data_dir", help="TFDS's folder (default: $TFDS_DATA_DIR or ~/tensorflow_datasets)")


def _label_flags(command: Parser, whose: str) -> None:
    command.add_argument("--labels", help=f"{whose}: none, depth:N, leaves or a table's path (default: worked out)")
    command.add_argument("--label_column", help="that table's column of labels")


def _reference_flags(command: Parser, also: str = "") -> None:
    command.add_argument(
        "--reference", metavar="SOURCE", help=f"the real images (default: the run's data): {SOURCE}{also}"
    )
    _source_flags(command)


def _classifier_flags(command: Parser) -> None:
    command.add_argument("--classifier_steps", type=positive, help="a shorter or longer schedule for the classifiers")
    command.add_argument("--classifier_depth", type=int, choices=(8, 14, 20, 32), help="another ResNet for them")


def build() -> tuple[Parser, dict[str, Parser]]:
    parser = Parser(
        prog="circlegan", description="Trains, scores and samples CircleGAN and its baselines.", epilog=EXAMPLES
    )
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def add(name: str, summary: str) -> Parser:
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        command.set_defaults(command=name)
        if name not in ("prepare", "download"):
            command.add_argument(
                "--code", action="append", metavar="FILE", help="a Python file with your own networks or methods"
            )
        return command

    command = add("train", "train a model, or resume its run")
    command.epilog = "Shipped configs:\n" + "\n".join(f"  {name:<28}{line}" for name, line in summaries().items())
    command.add_argument(
        "--config", required=True, help="a shipped config's name, or a file; NAME:ARGUMENT passes an argument"
    )
    command.add_argument(
        "--config.FIELD", metavar="VALUE", help="override a field, as in --config.generator.learning_rate=2e-4"
    )
    command.add_argument("--workdir", help="where the run lives (default: runs/NAME)")
    command.add_argument(
        "--dry_run", action="store_true", help="check the config and count parameters and FLOPs; needs no data"
    )
    command.add_argument(
        "--target",
        metavar="KIND[:COUNT]",
        help="a dry run that compiles for h100 or h100:8, with none, and says if it fits",
    )
    command.add_argument(
        "--check_data", action="store_true", help="a dry run that also finds the data, and room for it"
    )
    command.add_argument("--processes", type=positive, default=1, help="for --check_data: how many the job will have")
    command.add_argument("--host_gb", type=float, help="for --check_data: the room on each host of a job in the cloud")

    command = add("study", "train and score several configs over seeds, and write their table")
    command.add_argument("configs", nargs="*", metavar="CONFIG", help="shipped configs' names, or files")
    command.add_argument(
        "--table", metavar="NAME", help="a paper's table, such as cifar10, beside its published scores"
    )
    command.add_argument("--out", metavar="DIR", help="where the study lives (default: runs/study)")
    command.add_argument("--seeds", type=positive, help="how many runs of each (default: 3)")
    command.add_argument("--config.FIELD", metavar="VALUE", help="override a field in every config")
    command.add_argument(
        "--vary",
        type=variation,
        action="append",
        metavar="FIELD=A,B",
        help="try each value; repeat it for all combinations; FIELD+FIELD=A,B varies two together",
    )
    command.add_argument("--metrics", help=f"any of {METRICS} (default: the first config's)")
    command.add_argument("--extractor", help="as for evaluate (default: the first config's)")
    command.add_argument("--reference", metavar="SOURCE", help="the real images to score against (default: the data)")
    command.add_argument(
        "--equal_compute", action="store_true", help="give each as many steps as the first config's FLOPs pay for"
    )
    command.add_argument(
        "--search_rates", action="store_true", help="choose each one's learning rates first, on a seed of their own"
    )
    command.add_argument("--workers", type=positive, help="processes that share the runs (default: one for each GPU)")
    command.add_argument("--dry_run", action="store_true", help="only say how many hours it would take; needs no data")

    command = add("sample", "draw images")
    _drawing_flags(command, 64, "grid.png", kinds="a grid (.png, .jpg, .webp), an .npz, or a folder for PNGs by class")
    command.add_argument("--batch_size", type=positive, default=256, help="images in memory at a time; it changes none")
    command.add_argument("--keep", type=float, metavar="FRACTION", help=KEEP)

    command = add("project", "find the latents and classes that make given images")
    _model_flags(command)
    command.add_argument("--images", required=True, metavar="SOURCE", help=f"the targets: one image, or {SOURCE}")
    command.add_argument("--out", default="projected", metavar="DIR", help="a new folder (default: projected)")
    command.add_argument("--classes", help="the images' classes, with commas, taken in turn (default: searched for)")
    command.add_argument("--num", type=positive, help="only the first so many images")
    command.add_argument("--steps", type=positive, help="of the search (default: 400)")
    command.add_argument("--seed", type=int, default=0, help="of the search's starts")
    _source_flags(command)

    command = add("interpolate", "draw paths between latents and between classes")
    _drawing_flags(command, 8, "interpolation.png", "paths", "strips (.png, .jpg) or an animation (.gif, .webp)")
    command.add_argument(
        "--between", choices=("latents", "classes", "both"), default="latents", help="what changes along a path"
    )
    command.add_argument(
        "--frames", type=positive, help="from one stop to the next (default: 10, or 24 in an animation)"
    )

    command = add("nearest", "show the training images nearest to each sample, as a check on memorising")
    _drawing_flags(command, 10, "nearest.png", "samples")
    command.add_argument("--neighbours", type=positive, default=5, help="how many for each sample (default: 5)")
    command.add_argument("--among", type=positive, help="draw this many, and show the --num that come closest")
    _reference_flags(command)

    command = add("attention", "draw the generator's attention maps")
    _drawing_flags(command, 6, "attention.png")
    command.add_argument("--points", type=point, nargs="+", metavar="X,Y", help="query points, each from 0 to 1")
    command.add_argument("--resolution", type=positive, help="which layer (default: the last)")

    command = add("evaluate", "score a run, or any images against any others")
    _model_flags(command, required=False)
    command.add_argument("--images", metavar="SOURCE", help="what to score, in place of a run")
    _reference_flags(command, "; for fid, also an .npz of mu and sigma")
    command.add_argument("--reference_split", help="where it differs from --split")
    _label_flags(command, "the reference's")
    command.add_argument(
        "--metrics",
        help=f"any of {METRICS}",
    )
    command.add_argument(
        "--extractor",
        help="inception, inception_torchvision, dinov2_SIZE or classifier (default: the run's, or inception)",
    )
    command.add_argument("--extractor_weights", metavar="PATH", help="a local copy of the extractor's weights")
    command.add_argument(
        "--num", type=positive, help="how many images to score (default: the run's num_samples, or all)"
    )
    command.add_argument("--num_reference", type=int, help="how many real images give features; 0 takes all")
    command.add_argument("--seed", type=int, default=0, help="picks the latents")
    command.add_argument("--truncation", type=float, help="keep latents within plus or minus this")
    command.add_argument("--keep", type=float, metavar="FRACTION", help=KEEP)
    command.add_argument("--image_size", help="for two sources: 64, or 96x64 (default: the size they have)")
    command.add_argument("--batch_size", type=positive, help="of the extractor (default: 32 a device)")
    _classifier_flags(command)
    command.add_argument(
        "--classifier_schedule", choices=("fitted", "published"), help="short, or the paper's 64,000 steps"
    )
    command.add_argument("--out", help="a JSON file for the scores and their protocol")
    command.add_argument("--overwrite", action="store_true", help=OVERWRITE)
    command.add_argument("--class_shares", choices=("reference", "equal"), help="of the samples (default: the run's)")

    command = add("tsne", "plot real and generated images in a classifier's features")
    _drawing_flags(command, 250, "tsne.png", "real and generated images of each class")
    _reference_flags(command)
    _classifier_flags(command)

    command = add("report", "write report.html in a run's workdir")
    command.add_argument("--workdir", required=True, help="the run")
    command.add_argument("--compare", nargs="+", metavar="WORKDIR", help="other runs, to set beside it on the page")

    command = add("export", "write the generator as a folder to share, or as ONNX")
    _model_flags(command)
    command.add_argument("--out", required=True, help="a new folder, or a file that ends in .onnx")
    command.add_argument("--discriminator", action="store_true", help="add D, for fine-tuning, --keep and realness")
    command.add_argument("--overwrite", action="store_true", help=OVERWRITE)

    command = add("prepare", "decode and resize a source once, for fast random reads")
    command.add_argument("--source", required=True, help=SOURCE)
    command.add_argument("--out", required=True, metavar="DIR", help="a new folder")
    command.add_argument("--image_size", help="64, or width by height: 96x64 (default: the size the images have)")
    command.add_argument("--channels", type=int, choices=(1, 3, 4), help="grey, RGB or RGBA")
    command.add_argument("--classes", help="only these, by name or index, with commas")
    _label_flags(command, "the source's")
    _source_flags(command)

    command = add("download", "download and prepare a stock TFDS set; needs the tfds extra")
    command.add_argument("--source", required=True, metavar="tfds:NAME", help="the set")
    command.add_argument("--data_dir", help="TFDS's folder")
    command.add_argument(
        "--manual_dir", help="the folder with files that must be fetched by hand, such as ImageNet's tars"
    )
    return parser, dict(commands.choices)


def _without_overrides(arguments: list[str]) -> tuple[list[str], dict[str, str]]:
    """Takes out --config.FIELD=VALUE, --config.FIELD VALUE, and a bare --config.FIELD, which means True."""
    waiting, others, overrides = list(arguments), [], {}
    while waiting:
        argument = waiting.pop(0)
        if not argument.startswith("--config."):
            others.append(argument)
            continue
        field, equals, value = argument.removeprefix("--config.").partition("=")
        if not equals:
            value = waiting.pop(0) if waiting and not waiting[0].startswith("--") else "True"
        overrides[field] = value
    return others, overrides


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser, commands = build()
    rest = list(arguments) or ["--help"]
    if rest[0].startswith("-") and rest[0] not in ("-h", "--help"):
        rest.insert(0, "train")
    has_config = rest[0] in ("train", "study")
    rest, overrides = _without_overrides(rest) if has_config else (rest, {})
    args, unknown = parser.parse_known_args(rest)
    if unknown:
        known = commands[rest[0]].format_usage().replace("[", " ").replace("]", " ").split()
        hint = " Config fields are set as --config.FIELD=VALUE." if has_config else ""
        commands[rest[0]].error(
            f"there is no flag {unknown[0]}.{suggestion(unknown[0].partition('=')[0], known) or hint}"
        )
    args.overrides = overrides if has_config else None
    return args
