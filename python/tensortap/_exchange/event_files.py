"""TensorBoard's event files, for both directions.

TensorBoard's own code computes checksums in Python, byte by byte, and stops reading at damage
without a word. So only the messages are its own, and the frames around them are made here.
"""

import struct
from collections.abc import Iterator
from pathlib import Path

import google_crc32c
from tensorboard.compat.proto.event_pb2 import Event

from tensortap._errors import DamageError

_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")


def _with_checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return data + _CHECKSUM.pack(((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def framed(event: Event) -> bytes:
    data = event.SerializeToString()
    return _with_checksum(_LENGTH.pack(len(data))) + _with_checksum(data)


def read_events(path: Path) -> Iterator[Event]:
    """Raises DamageError where the file is cut short or fails a checksum."""
    size = path.stat().st_size
    with path.open("rb") as file:

        def take(length: int) -> bytes:
            start = file.tell()
            if start + length + _CHECKSUM.size > size:
                raise DamageError(f"it is cut short after byte {start}")
            data = file.read(length + _CHECKSUM.size)
            if _with_checksum(data[:length]) != data:
                raise DamageError(f"it fails its checksum at byte {start}")
            return data[:length]

        while file.tell() < size:
            yield Event.FromString(take(*_LENGTH.unpack(take(_LENGTH.size))))
