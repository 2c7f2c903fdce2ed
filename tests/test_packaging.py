import os
import re
import shutil
import subprocess
import sys
import zipfile

from helpers import ROOT


def test_the_wheel_trains_and_samples_outside_the_checkout(tmp_path):
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "runs", "tests", "build", "*.egg-info")
    )
    subprocess.run(
        [sys.executable, "-c", "from setuptools import build_meta; build_meta.build_wheel('..')"],
        cwd=source,
        check=True,
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    small = "steps=1 batch_size=4 data.image_size=8 generator.widths=4,4 discriminator.widths=4,4"
    program = f"""
from circlegan_jax import cli, config_files
assert "site" in config_files.SHIPPED.parts
cli.run(["train", "--config=quickstart", *("--config." + field for field in {small!r}.split())])
cli.run(["sample", "--workdir=runs/quickstart", "--classes=sandal"])
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "JAX_NUM_CPU_DEVICES": "1"}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "grid.png").exists()
    assert sum(path.stat().st_size for path in (tmp_path / "site").rglob("assets/*")) < 5e6


def test_imports_point_down_the_architecture_table():
    section = (ROOT / "docs" / "architecture.md").read_text()
    rows = [re.findall(r"`(\w+)", line.split("|")[1]) for line in section.splitlines() if line.startswith("| `")]
    rank = {part: index for index, row in enumerate(rows) for part in row}
    for path in (ROOT / "circlegan_jax").rglob("*.py"):
        part = path.relative_to(ROOT / "circlegan_jax").with_suffix("").parts[0]
        for package, names in re.findall(r"from circlegan_jax(?:\.(\w+)\S*)? import (.*)", path.read_text()):
            for imported in [package] if package else re.findall(r"(?:^|, )(\w+)", names):
                assert part.startswith("__") or rank[imported] >= rank[part], f"{path} imports {imported}"
