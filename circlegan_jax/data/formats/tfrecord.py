"""Reads TFRecord files. A record is an 8-byte length, its checksum, the data, and the data's checksum."""

import os
import struct
from collections.abc import Iterator

import google_crc32c
from etils import epath

from circlegan_jax.support.errors import UserError


def read_records(path: epath.Path, skip: int, take: int) -> Iterator[bytes]:
    """`take` records, after the first `skip`."""
    with path.open("rb") as file:

        def checked(length: int, index: int) -> bytes:
            content, stored = file.read(length), file.read(4)
            if len(content) != length or stored != checksum(content):
                raise UserError(f"{path} is cut off or damaged at record {index}. Copy it again.")
            return content

        for index in range(skip + take):
            (length,) = struct.unpack("<Q", checked(8, index))
            if index < skip:
                file.seek(length + 4, os.SEEK_CUR)
            else:
                yield checked(length, index)


def checksum(content: bytes) -> bytes:
    """CRC-32C, rotated and offset as the format has it."""
    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
