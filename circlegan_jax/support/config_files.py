"""Finds a config's file from what the user typed."""

import pathlib

from circlegan_jax.support import files
from circlegan_jax.support.errors import UserError, listing, suggestion

_PACKAGE = pathlib.Path(__file__).resolve().parents[1]
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def shipped_configs() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.py"))


def summaries() -> dict[str, str]:
    """Each shipped config's first sentence, read without running it."""
    texts = {name: (SHIPPED / f"{name}.py").read_text("utf-8") for name in shipped_configs()}
    return {
        name: text.removeprefix('"""').partition("\n")[0].partition(". ")[0].rstrip(".") for name, text in texts.items()
    }


def split_argument(name: str) -> tuple[str, str]:
    """`sngan_cifar10:stl10` passes `stl10` to the file's get_config."""
    path, colon, argument = name.rpartition(":")
    return (path, argument) if colon and argument.isidentifier() else (name, "")


def find_config(name: files.PathLike) -> tuple[pathlib.PurePath, str]:
    """Its file, and its argument."""
    name, argument = split_argument(str(name))
    path = SHIPPED / f"{name}.py" if name in shipped_configs() else files.resolve(name)
    if not path.is_file():
        known = shipped_configs()
        hint = suggestion(pathlib.Path(name).stem, known)
        raise UserError(f"There is no config {name}.{hint}\nGive a file, or one of {listing(known, len(known))}.")
    return path, argument


def shipped_name(path: pathlib.PurePath, argument: str) -> str:
    """The name that loads this file with this argument. Empty if it is not a shipped config."""
    shipped = str(path.parent) == str(SHIPPED) and path.suffix == ".py"
    return f"{path.stem}:{argument}".removesuffix(":") if shipped else ""


def is_shipped(name: str) -> bool:
    """Whether `name` means a shipped config, and could not be read as any other file's path."""
    return split_argument(name)[0] in shipped_configs()
