"""Runs the benchmarks. docs/internals/performance.md has the method."""

import argparse
import datetime
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

import suites
from harness import machine, pages, peer_packages, report
from harness.bench import Bench
from harness.figures import Figure, SuiteResult, figures_of, load_results, save_results

OUTPUT = machine.ROOT / "build" / "bench"


def parse_arguments() -> argparse.Namespace:
    def listing(names: dict[str, str]) -> str:
        return "".join(f"  {name:13}{about}\n" for name, about in names.items())

    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog=f"suites that run by default:\n{listing(suites.DEFAULT)}\n"
        f"suites that run by name, or with `all`:\n{listing(suites.BY_NAME)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE")
    add("--quick", action="store_true", help="a smoke run, whose figures mean nothing")
    add("--rounds", type=int, metavar="N", help="at most so many rounds for a figure")
    add("--docs", action="store_true", help="put the results so far in the docs and the README")
    add("--saved", action="store_true", help="run nothing, and report the results so far")
    add("--dense", action="store_true", help="`series` logs all names at every step: 29 GB")
    add("--scratch", type=Path, default=OUTPUT, metavar="FOLDER", help="where runs are written")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - {"all", *suites.ALL}:
        parser.error(f"no suite is called {min(unknown)}. Choose all, {', '.join(suites.ALL)}.")
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds needs 1 or more.")
    if arguments.quick and arguments.docs:
        parser.error("a quick run's figures are not for the docs. Leave out --quick.")
    if arguments.saved and arguments.suites:
        parser.error("--saved runs nothing, so name no suite.")
    if "all" in arguments.suites:
        arguments.suites = list(suites.ALL)
    elif not arguments.suites and not arguments.saved:
        arguments.suites = list(suites.DEFAULT)
    return arguments


def measure(name: str, bench: Bench) -> list[Figure]:
    machine.use_trainer_core()
    return list(import_module(f"suites.{name}").run(bench))


def run_suite(name: str, arguments: argparse.Namespace) -> SuiteResult:
    """In a new process, so that no suite inherits another's memory, hooks or patches."""
    arguments.scratch.mkdir(parents=True, exist_ok=True)
    load, start = machine.busy_share(), time.monotonic()
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=arguments.scratch) as scratch:
        bench = Bench(Path(scratch).resolve(), arguments.quick, arguments.dense, arguments.rounds)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            figures = process.submit(measure, name, bench).result()
    seconds, today = time.monotonic() - start, datetime.date.today().isoformat()
    return SuiteResult(figures, machine.describe(arguments.scratch), today, seconds, load)


def main() -> int:
    arguments = parse_arguments()
    machine.choose_cores()
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    os.environ.pop("TENSORTAP_CONFIG", None)
    if arguments.docs or suites.NEED_PEER_PACKAGES.intersection(arguments.suites):
        peer_packages.make_importable()

    path = OUTPUT / ("quick.json" if arguments.quick else "results.json")
    results, failed = load_results(path), []
    for name in arguments.suites:
        print(f"{name}: {suites.ALL[name]} ... ", end="", file=sys.stderr, flush=True)
        try:
            results[name] = run_suite(name, arguments)
            print(f"{results[name].seconds:.0f} s", file=sys.stderr)
        except Exception:
            traceback.print_exc()
            results.pop(name, None)
            failed.append(name)
        save_results(path, results)

    results = {name: results[name] for name in suites.ALL if name in results}
    shown = figures_of(results, arguments.suites or results)
    if shown:
        print("", *report.tables(shown, aligned=True), report.verdicts(shown), sep="\n\n")
        print(f"\nEvery sample is in {path.relative_to(machine.ROOT)}.")
    if arguments.quick:
        print("This was a smoke run: its figures mean nothing.")
    if failed:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
        return 1
    if not shown:
        print("There are no results yet. Leave out --saved.", file=sys.stderr)
        return 2
    if arguments.docs:
        pages.write(results)
    return 0


if __name__ == "__main__":
    sys.exit(main())
