"""The docs lead where they say, and name all that a user can call."""

import re
import subprocess

import pytest
from command_line import tensortap
from manual import ALL_PAGES, ROOT, prose

import tensortap as tt


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each file that the page links to, and the anchor in it."""
    for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        if "://" not in path:
            yield ((ROOT / page).parent / path).resolve() if path else ROOT / page, anchor


@pytest.mark.parametrize("page", ALL_PAGES)
def test_every_link_resolves(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {file for file, _ in links("README.md")}
    assert [page for page in ALL_PAGES if ROOT / page not in linked] == ["README.md"]


def test_every_page_that_the_sources_name_exists():
    folders = (
        "benchmarks capture core protocol python rundir scripts sdk settings storage tests tools"
    )
    command = ["grep", "-rIoE", r"docs/[a-z/-]+\.md", "dev", *ALL_PAGES, *folders.split()]
    found = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert [line for line in found.splitlines() if not (ROOT / line.split(":")[1]).exists()] == []


def test_the_api_page_has_every_public_name():
    code = " ".join(re.findall(r"`([^`]+)`", prose("docs/api.md")))
    classes = tt.Recorder, tt.Listener, tt.Reader
    members = [name for each in classes for name in dir(each) if not name.startswith("_")]
    assert [name for name in tt.__all__ + members if not re.search(rf"\b{name}\b", code)] == []


def test_the_commands_page_has_every_command():
    commands = re.findall(r"^  ([a-z]+)  ", tensortap("--help").stdout, re.MULTILINE)
    assert "diagnose" in commands
    assert [name for name in commands if f"`{name} " not in prose("docs/cli.md")] == []
