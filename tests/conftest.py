"""Keeps tests from being skipped unnoticed, and from touching each other's rings."""

import os
import uuid
from pathlib import Path

import pytest

ALLOWED = [
    line
    for line in Path(__file__).with_name("allowed_skips.txt").read_text().splitlines()
    if line and not line.startswith("#")
]

# A new Recorder cleans up the dead rings of its group, so no test shares one with anything else.
os.environ["TENSORTAP_RING_GROUP"] = f"test-{uuid.uuid4().hex}"


@pytest.fixture(autouse=True)
def own_ring_group(monkeypatch):
    monkeypatch.setenv("TENSORTAP_RING_GROUP", f"test-{uuid.uuid4().hex}")


def pytest_addoption(parser):
    parser.addoption(
        "--fail-skips", action="store_true", help="fail a skip that allowed_skips.txt does not list"
    )
    parser.addoption(
        "--skip-without-packages",
        action="store_true",
        help="skip a test that needs a package which is not installed",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "needs_torch(version): for that PyTorch or a later one")


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs_torch"):
        pytest.importorskip("torch", minversion=marker.args[0])


def judged(report, config, error):
    while error is not None and not isinstance(error, ModuleNotFoundError):
        error = error.__cause__
    missing = error is not None and "." not in error.name and error.name != "tensortap"
    if report.failed and missing and config.getoption("--skip-without-packages"):
        report.outcome, report.longrepr = "skipped", (report.fspath, 0, f"needs {error.name}")
    elif report.skipped and config.getoption("--fail-skips"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if reason not in ALLOWED:
            report.outcome = "failed"
            report.longrepr = f"Skipped for a reason that tests/allowed_skips.txt lacks: {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return judged((yield), item.config, call.excinfo and call.excinfo.value)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    failure = report.call.excinfo if report.failed else None
    return judged(report, collector.config, failure and failure.value)
