"""The command line and the verdicts of a benchmark that has parts with targets."""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

from client import RigError
from rig import exit_on_signals


def parser_for(description: str | None, parts: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("binary", type=Path, help="a release build of herdgate")
    parser.add_argument("--only", choices=parts, help="one part")
    return parser


def run_parts(parts: dict[str, Callable[[], bool]], only: str | None) -> int:
    """Returns the exit status. A part that cannot measure does not stop the others."""
    exit_on_signals()
    status = 0
    for name, part in parts.items():
        try:
            if only in (None, name) and not part():
                status = 1
        except (RigError, OSError) as error:
            print(f"error: {name}: {error}", file=sys.stderr)
            status = 1
    return status


def verdict(met: bool, text: str) -> bool:
    print(f"  {'met' if met else 'MISSED'}: {text}", flush=True)
    return met


def timed_ms(action: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - start) * 1000
