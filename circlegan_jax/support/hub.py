"""Files from Hugging Face, through its own client and its own cache."""

import contextlib
import pathlib
from collections.abc import Iterator, Sequence

from circlegan_jax.support import files
from circlegan_jax.support.errors import UserError

PREFIX = "hf://"


def is_address(path: files.PathLike) -> bool:
    return str(path).startswith(PREFIX)


def hub_file(repository: str, name: str, remedy: str) -> pathlib.Path:
    import huggingface_hub  # It takes a second to import.

    with _naming_failures(f"{name} of {repository}", remedy):
        return pathlib.Path(huggingface_hub.hf_hub_download(repository, name))


def hub_folder(address: str, names: Sequence[str]) -> pathlib.Path:
    """Those of `names` that hf://OWNER/NAME or hf://OWNER/NAME@REVISION has, all from one commit."""
    import huggingface_hub

    repository, _, revision = address.removeprefix(PREFIX).strip("/").partition("@")
    with _naming_failures(address, "Check its name, hf://OWNER/NAME. For a private model, run `hf auth login` first."):
        folder = huggingface_hub.snapshot_download(repository, revision=revision or None, allow_patterns=list(names))
    return pathlib.Path(folder)


@contextlib.contextmanager
def _naming_failures(what: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client raises its own kinds and its HTTP library's.
        raise UserError(f"{what} could not be fetched from Hugging Face ({type(error).__name__}).\n{remedy}") from error
