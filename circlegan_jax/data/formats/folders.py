"""Folders, and zip and tar archives. Archives are read in memory and never unpacked."""

import contextlib
import lzma
import os
import pathlib
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator

from circlegan_jax.data.layouts.first_layout import find_first_layout
from circlegan_jax.data.layouts.layout import find_layout
from circlegan_jax.data.layouts.table_labels import Reader
from circlegan_jax.data.layouts.tables import SUFFIXES
from circlegan_jax.data.layouts.trees import is_hidden
from circlegan_jax.data.pixels.decoding import true_depth
from circlegan_jax.data.pixels.images import MAX_FILE_BYTES, is_image_name
from circlegan_jax.data.reading import Reading
from circlegan_jax.data.records import Record, Records
from circlegan_jax.support.errors import UserError
from circlegan_jax.support.hashing import digest_of

MAX_MEMBERS = 5_000_000
MAX_UNPACKED_BYTES = 1 << 40


def stamp(path: pathlib.Path) -> str:
    """Changes with any image or table, without reading one. Change times catch edits that keep the old date."""
    stats = _walk(path) if path.is_dir() else {"": path.stat()}
    wanted = (name for name in stats if not name or is_image_name(name) or name.lower().endswith(SUFFIXES))
    return digest_of(
        sorted((name, stats[name].st_size, stats[name].st_mtime_ns, stats[name].st_ctime_ns) for name in wanted)
    )


def open_records(path: pathlib.Path, reading: Reading) -> Records:
    with _naming_damage(path):
        names, reader = _folder(path) if path.is_dir() else _tar(path) if tarfile.is_tarfile(path) else _zip(path)
        if first := reading.rules == 1:
            layout = find_first_layout(names, reading.split, str(path), reader)
        else:
            layout = find_layout(names, reading, str(path), reader)
    rows = {name: row for row, name in enumerate(layout.names)}

    def scan() -> Iterator[Record]:
        with _naming_damage(path):
            for name, content in reader(rows):
                yield Record(rows[name], f"{path}/{name}", content, layout.labels[rows[name]])

    def measure_bits() -> int:
        """Over every split, so that all are scaled alike."""
        with _naming_damage(path):
            return true_depth((content for _, content in reader(layout.every_split)), len(layout.every_split))

    return Records(
        scan,
        len(rows),
        layout.class_names,
        reading.split if layout.has_splits else None,
        path.name,
        labelled_by=layout.labelled_by,
        notes=layout.notes,
        bits=16 if first else None,
        measure_bits=measure_bits,
        refuse_stacks=not first,
    )


@contextlib.contextmanager
def _naming_damage(path: pathlib.Path) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError) as error:
        raise UserError(f"{path} cannot be read as a zip or tar archive: {error}.") from error


def _within_limits(path: pathlib.Path, members: Iterable[tuple[str, int]]) -> dict[str, int]:
    """Checks as it goes, so that a compressed tar is refused before a huge member is inflated."""
    sizes, total, is_archive = {}, 0, not path.is_dir()
    for name, size in members:
        sizes[name], total = size, total + size
        if size > MAX_FILE_BYTES and (is_image_name(name) or is_archive):
            raise UserError(
                f"{path}/{name} has {size >> 20:,} MiB, past the limit of {MAX_FILE_BYTES >> 20} for a file."
            )
        if is_archive and (len(sizes) > MAX_MEMBERS or total > MAX_UNPACKED_BYTES):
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


def _zip(path: pathlib.Path) -> tuple[Iterable[str], Reader]:
    archive = zipfile.ZipFile(path)  # It is read once, and closed with its reader.
    members: dict[str, zipfile.ZipInfo] = {}
    for member in (member for member in archive.infolist() if not member.is_dir()):
        if members.setdefault(name := _zip_name(member), member).CRC != member.CRC and is_image_name(name):
            raise UserError(f"{path} holds two different files named {name}. Unpack it, or make it again.")
    _within_limits(path, ((name, member.file_size) for name, member in members.items()))
    return members, lambda names: ((name, archive.read(members[name])) for name in names)


def _zip_name(member: zipfile.ZipInfo) -> str:
    """macOS and Info-ZIP write UTF-8 names without the flag that says so. Class names must match the folder's."""
    if not (member.flag_bits & 0x800 or member.filename.isascii()):
        with contextlib.suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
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
