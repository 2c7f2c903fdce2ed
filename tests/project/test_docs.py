"""The manual's examples run, and its tables name what exists."""

import contextlib
import re
import shlex
import sys
import types

import numpy as np
import pytest
from flax import traverse_util
from helpers import ROOT, circlegan, encoded, make_gan, noise, tiny_config, tiny_flags, write_tree

from circlegan_jax import load_config
from circlegan_jax.cli.parser import parse
from circlegan_jax.studies.tables import TABLES
from circlegan_jax.support.config_files import shipped_configs
from tools import write_reference

PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.mark.slow
def test_python_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    circlegan(*tiny_flags("builtin:fashion_mnist", steps=1), "--workdir=runs/quickstart")
    circlegan("export", "--workdir=runs/quickstart", "--out=exported")
    examples = [
        example for page in PAGES if page not in ("extending.md", "tutorial.md") for example in blocks(page, "python")
    ]
    assert len(examples) >= 5
    circlegan("export", "--workdir=runs/quickstart", "--out=g.onnx")
    logged = []
    wandb = types.SimpleNamespace(log=lambda row, step: logged.append(step), Image=np.asarray)
    wandb.init = lambda **_: contextlib.nullcontext(wandb)
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    monkeypatch.setattr(
        "circlegan_jax.load_config",
        lambda name: tiny_config("builtin:fashion_mnist", steps=2) if name == "quickstart" else load_config(name),
        raising=False,
    )
    for example in examples:
        exec(example, {"__name__": __name__})
    assert logged == [2]


@pytest.mark.slow
def test_the_tutorial(resnet, tmp_path, monkeypatch):
    """As it is written, but tiny, and with stand-ins for the two downloads."""
    monkeypatch.chdir(tmp_path)
    write_tree(
        tmp_path / "photos", {f"{('daisy', 'rose')[n % 2]}/{n}.jpg": encoded(noise(n), "JPEG") for n in range(24)}
    )
    tiny = {"minutes": 0.01, "scale": 0.2, "batch_size": 4, "data.image_size": 8, "generator.latent_size": 8}
    tiny |= {"discriminator.pretrained": resnet, "discriminator.widths": "8,8"}
    smaller = {"train": [f"--config.{field}={value}" for field, value in tiny.items()], "project": ["--steps=3"]}
    smaller["evaluate"] = ["--extractor=classifier", "--classifier_steps=2"]
    for line in "".join(blocks("tutorial.md", "sh")).splitlines():
        _, command, *flags = shlex.split(line)
        circlegan(command, *flags, *smaller.get(command, ()))
    exec(*blocks("tutorial.md", "python"), {})
    named = re.findall(r"`((?:runs/|projected/|my-model|nearest\.)[\w./]*)`", PAGES["tutorial.md"])
    assert len(named) > 5 and not [name for name in named if not (tmp_path / name).exists()]
    assert "`coverage_classifier`" in (tmp_path / "my-model" / "README.md").read_text()


def test_the_reference_is_up_to_date():
    assert PAGES["reference.md"] == write_reference.page(), "Run python -m tools.write_reference"


def test_every_command_parses():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if re.match(r"(\S*/)?circlegan ", line)]
    assert {parse(command).command for command in commands} >= {"train", "sample", "evaluate", "prepare", "export"}


def test_every_row_of_the_papers_tables_is_a_valid_config():
    rows = re.findall(r"\| `(--config=.*?)` \|(.*)", PAGES["baselines.md"])
    printed = set()
    for flags, figures in rows:
        args = parse(shlex.split(flags))
        make_gan(load_config(args.config, args.overrides)).settings.check_sound()
        printed.add((args.config, tuple(map(float, re.findall(r"\d+\.\d+", figures)))))
    assert {(row.config, tuple(row.published.values())) for table in TABLES.values() for row in table} <= printed
    assert {parse(shlex.split(flags)).config for flags, _ in rows} >= set(shipped_configs()) - {"folder", "quickstart"}


def test_every_field_is_documented():
    fields = traverse_util.flatten_dict(load_config("folder").to_dict())
    assert not [path for path in fields if not re.search(rf"[`.]{path[-1]}`", PAGES["configs.md"])]


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            path = (ROOT if page == "README.md" else ROOT / "docs") / (target or page)
            assert path.exists(), f"{page}: {target}"
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", line.lower()).replace(" ", "-") for line in headings]
