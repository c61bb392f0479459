"""What the benchmarks that have parts with targets share."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from client import Client, RigError, require
from rig import exit_on_signals

IDLE_SECONDS = 3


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
        except (RigError, OSError, subprocess.SubprocessError) as error:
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


class Meter:
    """Reads counters that also move by themselves, as heartbeats move those of Redis."""

    def __init__(self, *counters: Callable[[], float]) -> None:
        self._counters = counters
        growth, seconds = self._during(lambda: time.sleep(IDLE_SECONDS))
        self.idle_rates = [grown / seconds for grown in growth]

    def _during(self, action: Callable[[], object]) -> tuple[list[float], float]:
        start, before = time.monotonic(), [read() for read in self._counters]
        action()
        # Entries are written to Redis after their clients are answered.
        time.sleep(0.1)
        growth = [read() - then for read, then in zip(self._counters, before, strict=True)]
        return growth, time.monotonic() - start

    def net(self, action: Callable[[], object]) -> list[float]:
        """What `action` adds to each counter."""
        growth, seconds = self._during(action)
        return [grown - rate * seconds for grown, rate in zip(growth, self.idle_rates, strict=True)]


def purge_tags(admin: Client, tags: list[str]) -> None:
    response = admin.send("POST", "/purge", {"tags": tags})
    require(response.status == 200, f"a purge was not confirmed: {response}")
