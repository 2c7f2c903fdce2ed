"""Folders, and zip and tar archives. Archives are read in memory and never unpacked."""

import contextlib
import lzma
import os
import pathlib
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator

from circlegan_jax.data.images import MAX_FILE_BYTES, is_image_name
from circlegan_jax.data.layout import find_layout, is_hidden
from circlegan_jax.data.records import Record, Records
from circlegan_jax.support.errors import UserError, listing
from circlegan_jax.support.hashing import digest_of

MAX_MEMBERS = 5_000_000
MAX_UNPACKED_BYTES = 1 << 40
Reader = Callable[[Iterable[str]], Iterator[tuple[str, bytes]]]  # the named files, in any order


def stamp(path: pathlib.Path) -> str:
    """Changes whenever an image does, without reading one. Change times catch edits that keep the old date."""
    stats = _walk(path) if path.is_dir() else {"": path.stat()}
    wanted = (name for name in stats if not name or is_image_name(name) or name.endswith("val_annotations.txt"))
    return digest_of(
        sorted((name, stats[name].st_size, stats[name].st_mtime_ns, stats[name].st_ctime_ns) for name in wanted)
    )


def open_records(path: pathlib.Path, split: str) -> Records:
    with _naming_damage(path):
        sizes, reader = _folder(path) if path.is_dir() else _tar(path) if tarfile.is_tarfile(path) else _zip(path)
        layout = find_layout(sizes, split, str(path), lambda name: next(reader([name]))[1])
    if layout.skipped:
        print(
            f"Skipping {len(layout.skipped):,} files that are not images of the set: {listing(layout.skipped, 3)}",
            file=sys.stderr,
        )
    rows = {name: row for row, name in enumerate(layout.names)}

    def scan() -> Iterator[Record]:
        with _naming_damage(path):
            for name, content in reader(rows):
                yield Record(rows[name], f"{path}/{name}", content, layout.labels[rows[name]])

    return Records(scan, len(rows), layout.class_names, split if layout.has_splits else None, path.name)


@contextlib.contextmanager
def _naming_damage(path: pathlib.Path) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError) as error:
        raise UserError(f"{path} cannot be read as a zip or tar archive: {error}.") from error


def _within_limits(path: pathlib.Path, members: Iterable[tuple[str, int]]) -> dict[str, int]:
    """Checks as it goes, so that a compressed tar is refused before a huge member is inflated."""
    sizes, total = {}, 0
    for name, size in members:
        sizes[name], total = size, total + size
        if size > MAX_FILE_BYTES and (is_image_name(name) or not path.is_dir()):
            raise UserError(
                f"{path}/{name} has {size >> 20:,} MiB, past the limit of {MAX_FILE_BYTES >> 20} for a file."
            )
        if not path.is_dir() and (len(sizes) > MAX_MEMBERS or total > MAX_UNPACKED_BYTES):
            raise UserError(f"{path} is past the limit of {MAX_MEMBERS:,} files and 1 TiB. Unpack it into a folder.")
    return sizes


def _walk(
    folder: pathlib.Path, prefix: str = "", above: frozenset[pathlib.Path] = frozenset()
) -> dict[str, os.stat_result]:
    """Follows links, except those that lead back up."""
    found: dict[str, os.stat_result] = {}
    above |= {folder.resolve()}
    for entry in os.scandir(folder):
        if is_hidden(entry.name):
            continue
        if entry.is_dir():
            if pathlib.Path(entry).resolve() not in above:
                found |= _walk(pathlib.Path(entry), f"{prefix}{entry.name}/", above)
        elif entry.is_file():
            found[prefix + entry.name] = entry.stat()
        elif is_image_name(entry.name) or (entry.is_symlink() and "." not in entry.name):  # perhaps a folder once
            raise UserError(f"{entry.path} is a broken link, or not a regular file. Mend it or remove it.")
    return found


def _folder(path: pathlib.Path) -> tuple[dict[str, int], Reader]:
    sizes = _within_limits(path, ((name, stat.st_size) for name, stat in _walk(path).items()))
    return sizes, lambda names: ((name, (path / name).read_bytes()) for name in names)


def _zip(path: pathlib.Path) -> tuple[dict[str, int], Reader]:
    def members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
        found: dict[str, zipfile.ZipInfo] = {}
        for member in (member for member in archive.infolist() if not member.is_dir()):
            if found.setdefault(name := _zip_name(member), member).CRC != member.CRC and is_image_name(name):
                raise UserError(f"{path} holds two different files named {name}. Unpack it, or make it again.")
        return found

    def read(names: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        with zipfile.ZipFile(path) as archive:
            by_name = members(archive)
            yield from ((name, archive.read(by_name[name])) for name in names)

    with zipfile.ZipFile(path) as archive:
        return _within_limits(path, ((name, member.file_size) for name, member in members(archive).items())), read


def _zip_name(member: zipfile.ZipInfo) -> str:
    """macOS and Info-ZIP write UTF-8 names without the flag that says so. Class names must match the folder's."""
    with contextlib.suppress(UnicodeError):
        return member.filename if member.flag_bits & 0x800 else member.filename.encode("cp437").decode()
    return member.filename


def _tar(path: pathlib.Path) -> tuple[dict[str, int], Reader]:
    def members(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
        return (member for member in archive if member.isfile() or member.islnk() or member.issym())

    def read(names: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        wanted = set(names)
        with tarfile.open(path) as archive:
            for member in members(archive):  # in the archive's order, since a compressed tar cannot seek
                if member.name in wanted and member.offset == latest[member.name]:
                    try:
                        yield member.name, archive.extractfile(member).read()  # type: ignore[union-attr]
                    except (KeyError, AttributeError):
                        raise UserError(f"{path}/{member.name} links to no file in the archive.") from None

    latest: dict[str, int] = {}  # An updated tar holds a name twice, and the last one counts.

    def listed(archive: tarfile.TarFile) -> Iterator[tuple[str, int]]:
        for member in members(archive):
            latest[member.name] = member.offset
            yield member.name, member.size
        # Python takes a tar that is cut off between two members for a whole one.
        archive.fileobj.seek(archive.offset)  # type: ignore[union-attr]
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # type: ignore[union-attr]
            raise EOFError("it is cut off or damaged")

    with tarfile.open(path) as archive:
        return _within_limits(path, listed(archive)), read
