"""The shape of the package, as docs/architecture.md tells it."""

import ast
import inspect
import re

import pytest
from helpers import ROOT

import circlegan_jax
from circlegan_jax import layers, methods, networks

PACKAGE = ROOT / "circlegan_jax"


def test_imports_point_down_the_architecture_table():
    section = (ROOT / "docs" / "architecture.md").read_text()
    rows = [re.findall(r"`(\w+)", line.split("|")[1]) for line in section.splitlines() if line.startswith("| `")]
    rank = {part: index for index, row in enumerate(rows) for part in row}
    for path in (ROOT / "circlegan_jax").rglob("*.py"):
        part = path.relative_to(ROOT / "circlegan_jax").with_suffix("").parts[0]
        for package, names in re.findall(r"from circlegan_jax(?:\.(\w+)\S*)? import (.*)", path.read_text()):
            for imported in [package] if package else re.findall(r"(?:^|, )(\w+)", names):
                assert part.startswith("__") or rank[imported] >= rank[part], f"{path} imports {imported}"


def test_only_runs_knows_the_workdirs_file_names():
    names = {"config.json", "data.json", "best.json", "histograms.json", "metrics.jsonl", "checkpoints", "scores/"}
    names.add("health.json")
    for path in PACKAGE.rglob("*.py"):
        texts = {node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)}
        assert path == PACKAGE / "runs" / "workdir.py" or not names & texts, path


def test_the_step_names_no_method_and_no_parameter():
    for name in ("step.py", "gan.py", "state.py"):
        text = (PACKAGE / "training" / name).read_text()
        assert not re.findall(r"gamma|centers|gradient_penalty|orthogonal|DiffAugment|block\W*\\d", text), name


@pytest.mark.parametrize("package", [circlegan_jax, layers, methods, networks], ids=lambda package: package.__name__)
def test_all_that_users_import_is_documented(package):
    for name in package.__all__:
        if inspect.isclass(thing := getattr(package, name)):
            (tree,) = ast.parse(inspect.getsource(thing)).body  # A dataclass makes up a __doc__ of its own.
            assert ast.get_docstring(tree), name
            public = [member for member in vars(thing) if member[0] != "_" and package is not layers]
            for member in public:
                is_code = inspect.isroutine(getattr(thing, member)) or isinstance(getattr(thing, member), property)
                assert not is_code or member == "replace" or inspect.getdoc(getattr(thing, member)), (name, member)
        elif inspect.isfunction(thing):
            assert thing.__doc__, name


def test_dir_lists_the_api():
    assert {"train", "load", "evaluate", "Model"} <= set(dir(circlegan_jax))
    assert all(callable(getattr(circlegan_jax, name)) for name in dir(circlegan_jax))
