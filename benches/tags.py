#!/usr/bin/env python3
"""Measures what tags from JSON add to a hit and to a miss. It needs wrk.

The method is in docs/performance.md.
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import median

from client import Client, fill, require
from load import Traffic, wrk
from parts import parser_for, purge_tags, run_parts, timed_ms, verdict
from rig import Instance, fleet

TAGS = 500
ROUNDS = 7
SECONDS = 2
PURGERS = 8
MISSES = 500
MAX_ADDED_MS = 1

CONFIG = """
    server.threads = 1
    [[routes]]
    path = '/{kind}/{size}/plain/{id}'
    [[routes]]
    path = '/ids/{size}/tagged/{id}'
    tags = ['item:{reply[*]}']
    [[routes]]
    path = '/list/{size}/tagged/{id}'
    tags = ['item:{reply[*].id}', 'user:{reply..author.id}', 'label:{reply[*].labels[*].id}']
    [[routes]]
    path = '/json/{size}/tagged/{id}'
    tags = ['item:{reply.rows[*].id}']
"""


def cpu_us_a_hit(instance: Instance, traffic: Traffic) -> float:
    before, hits = instance.process.cpu_seconds(), instance.answered("l1")
    outcome = wrk(instance.proxy_port, traffic, SECONDS)
    require(instance.answered("l1") - hits >= outcome.requests, "some requests were no hits")
    return (instance.process.cpu_seconds() - before) / outcome.requests * 1e6


def purge(instance: Instance, numbers: range, rate: int) -> int:
    """Purges a new tag for each number, for as long as a round. Returns how many it has sent."""
    start = time.monotonic()
    with closing(Client(instance.admin_port)) as admin:
        for sent, number in enumerate(numbers):
            time.sleep(max(0, start + number / rate - time.monotonic()))
            if time.monotonic() > start + SECONDS:
                return sent
            purge_tags(admin, [f"other:{start}-{number}"])
    return len(numbers)


def hits(binary: Path, keys: int, rate: int, max_ratio: float) -> bool:
    """Two instances on one core are loaded at once, so that noise falls on both."""
    with fleet(binary, 3, CONFIG) as running, ThreadPoolExecutor(PURGERS + 2) as pool:
        *readers, purger = running.instances
        loads = [Traffic(f"/ids/{TAGS}/{route}/#", keys=keys) for route in ("plain", "tagged")]
        for instance, traffic in zip(readers, loads, strict=True):
            for thread in os.listdir(f"/proc/{instance.process.child.pid}/task"):
                os.sched_setaffinity(int(thread), {max(os.sched_getaffinity(0))})
            fill(instance.proxy_port, traffic.paths())
        ratios, purged = [], 0
        for _ in range(ROUNDS):
            shares = [range(share, rate * SECONDS, PURGERS) for share in range(PURGERS)]
            purges = [pool.submit(purge, purger, numbers, rate) for numbers in shares]
            plain, tagged = pool.map(cpu_us_a_hit, readers, loads)
            ratios.append(tagged / plain)
            purged += sum(future.result() for future in purges)
    print(f"hits on {keys:,} keys with {TAGS} tags, {purged / ROUNDS / SECONDS:.0f} purges a second")
    return verdict(median(ratios) <= max_ratio, f"{median(ratios):.2f} times a plain one's CPU")


def added_ms(instance: Instance, kind: str) -> float:
    times: dict[str, list[float]] = {"plain": [], "tagged": []}
    with closing(Client(instance.proxy_port)) as client:
        for number in range(MISSES):
            for route, taken in times.items():
                taken.append(timed_ms(client.send, "GET", f"/{kind}/102400/{route}/{number}"))
    return median(times["tagged"]) - median(times["plain"])


def misses(binary: Path) -> bool:
    print("misses of 100 KiB")
    with fleet(binary, 1, CONFIG) as running:
        usual, dense = (added_ms(running.instances[0], kind) for kind in ("list", "json"))
    print(f"  2,438 tags from as many rows add {dense:.2f} ms")
    return verdict(usual < MAX_ADDED_MS, f"500 tags from 200 items add {usual:.2f} ms")


def main() -> int:
    given = parser_for(__doc__, ["hits", "misses"]).parse_args()
    cases = [(1, 0, 1.1), (2000, 0, 1.1), (1, 1000, 1.5), (2000, 1000, 1.5)]
    parts = {
        "hits": lambda: sum(hits(given.binary, *case) for case in cases) == len(cases),
        "misses": lambda: misses(given.binary),
    }
    return run_parts(parts, given.only)


if __name__ == "__main__":
    sys.exit(main())
