"""Timing, and the table that every benchmark prints."""

import argparse
import time
from pathlib import Path


def arguments(description, cases=()):
    """Parse `--data` and the names of the cases to run."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="folder of Parquet files; else data is generated")
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(cases)}; default: all")
    parsed = parser.parse_args()
    parsed.cases = parsed.cases or list(cases)
    return parsed


def best_time(function, budget=1.0):
    """Return the least seconds that a call takes, and its result.

    Calls repeat until `budget` seconds are spent, so a quick one is timed warm.
    """
    time.sleep(min(0.15, budget))  # the last library's threads spin for a while before they sleep
    best, deadline = float("inf"), time.perf_counter() + budget
    while True:
        start = time.perf_counter()
        result = function()
        end = time.perf_counter()
        best = min(best, end - start)
        if end > deadline:
            return best, result


def show_seconds(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size or unit == "µs":
            return f"{seconds / size:.3g} {unit}"


def report(work, ours, peer_name, peer, target=None, note=""):
    """Print one row: our seconds, the fastest peer's, and their ratio."""
    verdict = "" if target is None else f" (target {target:g}x{', SHORT' * (peer < target * ours)})"
    print(
        f"{work:<44} {show_seconds(ours):>8} | {peer_name:<28} {show_seconds(peer):>8} | "
        f"{peer / ours:5.1f}x{verdict} {note}",
        flush=True,
    )
