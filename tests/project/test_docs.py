"""The manual's examples run, and its tables name what exists."""

import re
import shlex

import pytest
from flax import traverse_util
from helpers import ROOT, circlegan, make_gan, tiny_flags

from circlegan_jax import load_config
from circlegan_jax.cli.parser import parse
from circlegan_jax.reporting.published import SCORES
from circlegan_jax.support.config_files import shipped_configs

PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.mark.slow
def test_python_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    circlegan(*tiny_flags("builtin:fashion_mnist", steps=1))
    circlegan("export", "--workdir=runs/quickstart", "--out=exported")
    examples = [example for page in PAGES if page != "extending.md" for example in blocks(page, "python")]
    assert len(examples) >= 5
    for example in examples:
        exec(example, {"__name__": __name__})


def test_every_command_parses():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if re.match(r"(\S*/)?circlegan ", line)]
    assert {parse(command).command for command in commands} >= {"train", "sample", "evaluate", "prepare", "export"}


def test_every_row_of_the_papers_tables_is_a_valid_config():
    rows = re.findall(r"\| `(--config=.*?)` \|(.*)", PAGES["baselines.md"])
    for flags, figures in rows:
        args = parse(shlex.split(flags))
        make_gan(load_config(args.config, args.overrides)).settings.check_sound()
        if args.config in SCORES and not args.overrides:
            assert tuple(map(float, figures.replace("|", " ").split())) == SCORES[args.config]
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
