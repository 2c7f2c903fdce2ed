import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from helpers import ROOT


@pytest.mark.slow
def test_the_wheel_trains_and_samples_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    for name in ("circlegan_jax", "configs"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("README.md", "pyproject.toml", "setup.py"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-c", "from setuptools import build_meta; build_meta.build_wheel('..')"],
        cwd=source,
        check=True,
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    small = "steps=1 batch_size=4 data.image_size=8 generator.widths=4,4 discriminator.widths=4,4"
    program = f"""
from circlegan_jax import cli
from circlegan_jax.support import config_files
assert "site" in config_files.SHIPPED.parts
cli.run(["train", "--config=quickstart", *("--config." + field for field in {small!r}.split())])
cli.run(["sample", "--workdir=runs/quickstart", "--classes=sandal"])
cli.run(["export", "--workdir=runs/quickstart", "--out=exported"])
cli.run(["report", "--workdir=runs/quickstart"])
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "JAX_NUM_CPU_DEVICES": "1"}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "grid.png").exists() and (tmp_path / "site" / "circlegan_jax" / "py.typed").exists()
    assert sum(path.stat().st_size for path in (tmp_path / "site").rglob("assets/*")) < 5e6
