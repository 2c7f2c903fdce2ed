import dataclasses
import subprocess
import sys

import pytest
from helpers import ROOT

from circlegan_jax.cli import spelling
from circlegan_jax.config.settings import Settings
from circlegan_jax.methods import Head, Loss
from circlegan_jax.networks import GeneratorFamily, TrunkFamily


@pytest.mark.parametrize(
    ("arguments", "answer"),
    [
        (["--config=cifar10", "--config.generator.learnig_rate=1"], "Did you mean generator.learning_rate"),
        (["--config=cifar1O"], "Did you mean cifar10"),
        (["--config=cifar10", "--config.head.scor=add"], "Did you mean head.score"),
        (["sample", "--workdir=x", "--nun=3"], "--num"),
        (["--help"], "COMMAND"),
        (["train", "--help"], "imagenet128  "),
    ],
)
def test_a_slip_is_answered_before_jax_is_imported(arguments, answer):
    command = [sys.executable, "-X", "importtime", ROOT / "main.py", *arguments]
    output = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    assert answer in output and " argparse" in output and " jax" not in output and "Traceback" not in output


def test_the_quick_check_knows_exactly_the_shipped_fields():
    fields = {name for name in Settings().to_fields() if name.partition(".")[0] not in spelling.OPEN}
    for section, kind in zip(spelling.CHOSEN, (GeneratorFamily, TrunkFamily, Head, Loss), strict=True):
        shipped = [cls for cls in kind.registry.values() if cls.__module__.startswith("circlegan_jax.")]
        fields |= {f"{section}.{field.name}" for cls in shipped for field in dataclasses.fields(cls)}
    assert set(spelling.FIELDS) == fields
