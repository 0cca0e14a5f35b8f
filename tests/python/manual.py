"""The pages of the docs, and the blocks of code in them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
USER_PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
ALL_PAGES = sorted(
    str(page.relative_to(ROOT)) for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
)

_BLOCK = re.compile(r"^(?:<!-- not run: ([^\n]+) -->\n)?```(\w*)\n(.*?)^```$", re.DOTALL | re.M)


class Block(NamedTuple):
    line: int
    language: str
    text: str
    not_run: str | None  # the reason in a `<!-- not run: ... -->` on the line before it


def blocks(page):
    text = (ROOT / page).read_text()
    return [
        Block(text.count("\n", 0, found.start(3)) + 1, found[2], found[3], found[1])
        for found in _BLOCK.finditer(text)
    ]


def prose(page):
    return _BLOCK.sub("", (ROOT / page).read_text())
