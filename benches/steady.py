#!/usr/bin/env python3
"""Reads untouched keys beside a steady stream of writes to ever new URLs and tags.

The method is in docs/performance.md.
"""

import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from itertools import accumulate
from pathlib import Path
from statistics import fmean

from client import Client, fill, require
from parts import parser_for, run_parts, verdict
from rig import Fleet, Instance, fleet

INSTANCES = 3
WRITERS = 24
TAGS = 20
READS_PER_SECOND = 200
SAMPLE_SECONDS = 5

MIN_HITS = 0.99
MIN_SHARE_OF_RATE = 0.98
MAX_GROWTH = 0.03

CONFIG = f"""
    [[routes]]
    path = '/docs/{{id}}'
    ttl = '1h'
    [[routes]]
    path = '/orders/{{id}}'
    invalidates = {[f"list{tag}:{{id}}" for tag in range(TAGS)]}
"""


def write(instance: Instance, numbers: range, rate: int, start: float) -> list[bool]:
    """Sends write N at N / `rate` seconds. Returns whether each was confirmed."""
    confirmed = []
    with closing(Client(instance.proxy_port)) as client:
        for number in numbers:
            time.sleep(max(0, start + number / rate - time.monotonic()))
            if time.monotonic() > start + numbers.stop / rate:
                break
            response = client.send("PUT", f"/orders/{number}")
            require(response.status == 204, f"a write failed: {response}")
            confirmed.append(not response.says("detail=purge-unconfirmed"))
    return confirmed


def read(instance: Instance, paths: list[str], start: float) -> list[bool]:
    """Returns whether each was a hit."""
    hits = []
    with closing(Client(instance.proxy_port)) as client:
        for number, path in enumerate(paths):
            time.sleep(max(0, start + number / READS_PER_SECOND - time.monotonic()))
            hits.append(client.send("GET", path).says("hit"))
    return hits


def sample(running: Fleet) -> list[float]:
    """Resident MiB of each instance, and then of Redis."""
    processes = [instance.process for instance in running.instances] + [running.redis]
    return [process.resident_mib() for process in processes]


def is_flat(name: str, mib: tuple[float, ...]) -> bool:
    quarter = len(mib) // 4
    third, last = fmean(mib[-2 * quarter : -quarter]), fmean(mib[-quarter:])
    text = f"{name} has {third:.1f} MiB in the third quarter and {last:.1f} in the last"
    return verdict(last <= third * (1 + MAX_GROWTH), text)


def steady(binary: Path, keys: int, rate: int, seconds: int) -> bool:
    print(f"{rate:,} writes a second with {TAGS} new tags each, for {seconds} s; {keys:,} keys")
    paths = [f"/docs/{number}" for number in range(keys)]
    weights = list(accumulate(1 / rank for rank in range(1, keys + 1)))
    dice, reads = random.Random(1), READS_PER_SECOND * seconds
    with fleet(binary, INSTANCES, CONFIG) as running:
        instances = running.instances
        for instance in instances:
            fill(instance.proxy_port, paths)
        draws = [dice.choices(paths, cum_weights=weights, k=reads) for _ in instances]
        start, samples = time.monotonic(), []
        with ThreadPoolExecutor(WRITERS + INSTANCES) as pool:
            shares = [range(share, rate * seconds, WRITERS) for share in range(WRITERS)]
            writers = [
                pool.submit(write, instances[numbers.start % INSTANCES], numbers, rate, start)
                for numbers in shares
            ]
            readers = [
                pool.submit(read, instance, draw, start)
                for instance, draw in zip(instances, draws, strict=True)
            ]
            while wait(writers + readers, SAMPLE_SECONDS).not_done:
                samples.append(sample(running))

    writes = [confirmed for writer in writers for confirmed in writer.result()]
    hits = [hit for reader in readers for hit in reader.result()]
    names = [f"instance {number + 1}" for number in range(INSTANCES)] + ["Redis"]
    return all(
        [
            verdict(
                sum(writes) >= rate * seconds * MIN_SHARE_OF_RATE,
                f"{sum(writes):,} of {rate * seconds:,} writes were sent and confirmed",
            ),
            verdict(fmean(hits) > MIN_HITS, f"{sum(hits):,} of {len(hits):,} reads hit"),
            *map(is_flat, names, zip(*samples, strict=True)),
        ]
    )


def main() -> int:
    parser = parser_for(__doc__, ["steady"])
    parser.add_argument("--keys", type=int, default=100_000, help="that are read")
    parser.add_argument("--rate", type=int, default=1000, help="writes a second")
    parser.add_argument("--seconds", type=int, default=600, help="at least 30")
    given = parser.parse_args()
    parts = {"steady": lambda: steady(given.binary, given.keys, given.rate, given.seconds)}
    return run_parts(parts, given.only)


if __name__ == "__main__":
    sys.exit(main())
