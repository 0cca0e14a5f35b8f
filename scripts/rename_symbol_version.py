"""Renames a symbol version that a shared library requires, to another name of the same length."""

import sys
from pathlib import Path


def elf_hash(name: bytes) -> bytes:
    """The System V hash, which the loader compares before the name."""
    value = 0
    for byte in name:
        value = ((value << 4) + byte) & 0xFFFFFFFF
        value = (value ^ ((value >> 24) & 0xF0)) & 0x0FFFFFFF
    return value.to_bytes(4, sys.byteorder)


def main() -> None:
    library, old, new = Path(sys.argv[1]), sys.argv[2].encode(), sys.argv[3].encode()
    content = library.read_bytes()
    if old not in content:
        return
    if len(old) != len(new) or content.count(elf_hash(old)) != 1:
        sys.exit(f"cannot safely rename {sys.argv[2]} in {library}")
    library.write_bytes(content.replace(old, new).replace(elf_hash(old), elf_hash(new)))


if __name__ == "__main__":
    main()
