#!/usr/bin/env python3
"""Measures filters, scans and composed pages, and exits with 1 if a target is missed.

The method is in docs/performance.md.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import mean, median
from threading import Event

from client import LOOPBACK, Client, fill, require, sweep
from load import flood
from parts import Meter, parser_for, run_parts, timed_ms, verdict
from rig import MIB, Instance, fleet, herdgate, redis, scratch, serving, until

FALSE_POSITIVE_RATE = 0.001
SCAN_L1_MIB = 16
HOT_SHARE_OF_L1 = 0.9
WARM_READS = 5000

MAX_ADMITTED_SHARE = 0.002
MAX_BYTES_PER_ID = 3
# Heartbeats are taken off at their mean rate, which leaves a small error.
CALLS_TOLERANCE = 10
MAX_GROWTH_AT_TENFOLD = 15
MAX_LOST_POINTS = 1
MAX_COLD_MS = 900
MAX_WARM_MS = 1


def until_filtering(instance: Instance) -> None:
    until("the filter", lambda: instance.metric("herdgate_filter_active") or None, seconds=600)


def one_filter(binary: Path, ids: int, requests: int) -> tuple[bool, float, float]:
    """Returns whether it met its targets, its build time and the peak of resident memory."""
    print(f"{requests:,} requests for missing ids against a filter of {ids:,}")
    with scratch() as directory, fleet(binary, 0) as running:
        with (directory / "ids").open("w") as source:
            source.writelines(f"{number}\n" for number in range(1, ids + 1))
        config = f"""
            [filters.ids]
            file = '{directory}/ids'
            capacity = {ids}
            false_positive_rate = {FALSE_POSITIVE_RATE}
            [[routes]]
            path = ['/albums/{{id}}', '/missing/{{id}}']
            ttl = '1h'
            params = {{ id = {{ type = 'int', min = 1 }} }}
            exists = {{ filter = 'ids', key = '{{id}}' }}
        """
        start = time.monotonic()
        with serving(binary, running.redis, running.origin_port, config) as instance:
            until_filtering(instance)
            seconds = time.monotonic() - start
            meter, statuses = (
                Meter(running.origin_calls, running.redis.script_calls),
                Counter[int](),
            )
            missing = (f"/missing/{ids + 1 + number}" for number in range(requests))
            replies = sweep(instance.proxy_port, missing)
            admitted, calls = meter.net(lambda: statuses.update(reply.status for reply in replies))
            require(statuses == {404: requests}, f"missing ids got the statuses {statuses}")
            existing = range(1, ids + 1, max(1, ids // 1000))
            fill(instance.proxy_port, (f"/albums/{number}" for number in existing))
            size, peak = (
                instance.metric("herdgate_filter_bytes"),
                instance.process.peak_resident_mib(),
            )

    print(f"  in force {seconds:.2f} s after the start; resident memory peaked at {peak:.1f} MiB")
    most_admitted, most_bytes = requests * MAX_ADMITTED_SHARE, ids * MAX_BYTES_PER_ID
    met = [
        verdict(
            admitted <= most_admitted,
            f"{admitted:.0f} reached the origin, at most {most_admitted:.0f}",
        ),
        verdict(
            calls <= 2 * admitted + CALLS_TOLERANCE,
            f"{calls:.0f} calls to Redis, at most two for each of those",
        ),
        verdict(size < most_bytes, f"it takes {size / 1e6:.2f} MB, under {most_bytes / 1e6:g}"),
    ]
    return all(met), seconds, peak


def filters(binary: Path, ids: int, requests: int) -> bool:
    small_met, small_seconds, small_peak = one_filter(binary, ids, requests)
    large_met, large_seconds, large_peak = one_filter(binary, 10 * ids, requests)
    slower, larger = large_seconds / small_seconds, large_peak / small_peak
    in_proportion = verdict(
        max(slower, larger) <= MAX_GROWTH_AT_TENFOLD,
        f"ten times the ids took {slower:.1f} times as long and {larger:.1f} times the memory,"
        f" at most {MAX_GROWTH_AT_TENFOLD}",
    )
    return small_met and large_met and in_proportion


def fill_hot_set(instance: Instance) -> list[str]:
    hot: list[str] = []
    while instance.metric("herdgate_memory_bytes") < HOT_SHARE_OF_L1 * SCAN_L1_MIB * MIB:
        require(len(hot) < SCAN_L1_MIB * 1024, "L1 does not fill")
        batch = [f"/sized/1024/{len(hot) + number}" for number in range(100)]
        fill(instance.proxy_port, batch)
        hot += batch
    return hot


def scan(binary: Path, requests: int) -> bool:
    print(f"A scan of {requests:,} missing ids, with no filter and {SCAN_L1_MIB} MiB of L1")
    config = f"""
        memory.max_size = '{SCAN_L1_MIB}MiB'
        routes = [{{ path = '/missing/{{id}}', ttl = '1h', negative_ttl = '1h' }}]
    """
    with fleet(binary, 1, config) as running, ThreadPoolExecutor(1) as pool:
        instance, stop = running.instances[0], Event()
        hot = fill_hot_set(instance)

        def hit_rate() -> float:
            return 100 * mean(each.says("detail=l1") for each in sweep(instance.proxy_port, hot))

        def keep_reading() -> list[float]:
            rates = []
            # The pause lets the scan bring more than L1 holds between two reads of a key.
            while not stop.wait(3):
                rates.append(hit_rate())
            return [*rates, hit_rate()]

        before, redis_before = hit_rate(), running.redis.used_mib()
        reader = pool.submit(keep_reading)
        try:
            scanned = flood(instance.proxy_port, "/missing/#", requests, status=404)
        finally:
            stop.set()
        rates = reader.result()
        print(
            f"  {scanned:,} ids scanned, while {len(hot):,} hot keys were read {len(rates)} times"
        )
        print(f"  Redis grew from {redis_before:.1f} to {running.redis.used_mib():.1f} MiB")
    return verdict(
        before - mean(rates) < MAX_LOST_POINTS,
        f"L1 hit rate {before:.2f}% before and {mean(rates):.2f}% during (at worst"
        f" {min(rates):.2f}%), less than {MAX_LOST_POINTS} point lower",
    )


def page(binary: Path) -> bool:
    print("The demo's album page: four parts of 400 ms, in two rounds")
    anywhere = f"{LOOPBACK}:0"
    demo = ("demo", "--listen", anywhere, "--admin-listen", anywhere, "--redis")
    with (
        redis() as store,
        herdgate(binary, *demo, store.url) as instance,
        closing(Client(instance.proxy_port)) as client,
    ):

        def read(album: int, warm: bool) -> None:
            response = client.send("GET", f"/album-page/{album}")
            require(
                response.status == 200 and response.says("hit") == warm,
                f"the page was to be {'warm' if warm else 'cold'}: {response}",
            )

        until_filtering(instance)
        # These five albums have no part in common.
        cold = median(timed_ms(read, album, False) for album in range(1, 6))
        warm = median(timed_ms(read, 1, True) for _ in range(WARM_READS))
    return all(
        [
            verdict(cold < MAX_COLD_MS, f"cold: median {cold:.0f} ms, under {MAX_COLD_MS}"),
            verdict(warm < MAX_WARM_MS, f"warm: median {warm:.3f} ms, under {MAX_WARM_MS}"),
        ]
    )


def main() -> int:
    parser = parser_for(__doc__, ["filter", "scan", "page"])
    parser.add_argument("--ids", type=int, default=1_000_000, help="filter: ids in the smaller")
    parser.add_argument("--requests", type=int, default=100_000, help="filter: missing ids to ask")
    parser.add_argument("--scanned", type=int, default=1_000_000, help="scan: missing ids to ask")
    options = parser.parse_args()

    parts: dict[str, Callable[[], bool]] = {
        "filter": lambda: filters(options.binary, options.ids, options.requests),
        "scan": lambda: scan(options.binary, options.scanned),
        "page": lambda: page(options.binary),
    }
    return run_parts(parts, options.only)


if __name__ == "__main__":
    sys.exit(main())
