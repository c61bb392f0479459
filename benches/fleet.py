#!/usr/bin/env python3
"""Measures herds, the use of Redis and memory, and exits with 1 if a target is missed.

The method is in docs/performance.md.
"""

import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

from client import Client, connected, fill, require, sweep
from load import flood
from parts import Meter, parser_for, purge_tags, run_parts, verdict
from rig import MIB, Instance, Redis, fleet, redis, serving
from servers import Setup, origin
from soak import soak

HERD_CLIENTS = 300
HERDS = 5
WAITS = 31
FLEET_SIZES = (1, 3, 10)

MAX_WAKE_MS = 3
# Heartbeats are taken off at their mean rate, which leaves a small error.
TRIPS_TOLERANCE = 0.05
MAX_IDLE_MIB = 20


def herd(binary: Path) -> bool:
    print(f"{HERDS} herds of {HERD_CLIENTS} clients on three instances, and {WAITS} single waiters")
    calls, delays = [], []
    with fleet(binary, 3) as running:
        ports = [instance.proxy_port for instance in running.instances]
        with connected(ports * (HERD_CLIENTS // len(ports))) as clients:
            for number in range(HERDS):
                before = running.origin_calls()
                for client in clients:
                    client.ask("GET", f"/slow/herd-{number}")
                statuses = {client.answer().status for client in clients}
                require(statuses == {200}, f"a herd got the statuses {statuses}")
                calls.append(running.origin_calls() - before)
        with connected(ports[:2]) as (leader, waiter):
            for number in range(WAITS):
                leader.ask("GET", f"/slow/{number}")
                time.sleep(0.1)
                response = waiter.send("GET", f"/slow/{number}")
                answered = time.monotonic()
                require(response.says("collapsed"), f"the waiter did not wait: {response}")
                delays.append((answered - float(response.body)) * 1000)
                leader.answer()
    return all(
        [
            verdict(set(calls) == {1}, f"origin calls of each herd: {calls}"),
            verdict(
                median(delays) <= MAX_WAKE_MS,
                f"a waiter on another instance is answered {median(delays):.2f} ms after the"
                f" origin's reply ({min(delays):.2f} to {max(delays):.2f}), at most {MAX_WAKE_MS}",
            ),
        ]
    )


def read_all(instance: Instance, entries: int, parameter: str, connections: int) -> None:
    paths = (f"/sized/1024/{number}" for number in range(entries))
    for response in sweep(instance.proxy_port, paths, connections):
        require(response.says(parameter), f"`{response.cache_status}` lacks `{parameter}`")


def miss_and_l2_hit(
    binary: Path, entries: int, connections: int, meter_of: Callable[[Redis], Meter]
) -> dict[str, list[float]]:
    """What each adds to the counters. One instance stores the entries, and another reads them."""
    with fleet(binary, 2) as running:
        meter = meter_of(running.redis)
        steps = zip(
            ("cold miss", "L2 hit"), running.instances, ("stored", "detail=l2"), strict=True
        )
        return {
            name: [
                total / entries
                for total in meter.net(partial(read_all, instance, entries, parameter, connections))
            ]
            for name, instance, parameter in steps
        }


def trips(binary: Path, entries: int) -> bool:
    print(f"Round trips to Redis, as Redis counts them, over {entries:,} requests one at a time")

    # Two calls may arrive in one read, and a call that is not a script shows only as a read.
    def meter_of(store: Redis) -> Meter:
        return Meter(store.script_calls, partial(store.info, "stats", "total_reads_processed:"))

    targets = {"cold miss": 2, "L2 hit": 1}
    met = [
        verdict(
            max(counts) <= targets[name] + TRIPS_TOLERANCE,
            f"{name}: {max(counts):.2f}, at most {targets[name]}",
        )
        for name, counts in miss_and_l2_hit(binary, entries, 1, meter_of).items()
    ]
    return all(met)


def cost(binary: Path, entries: int, purges: int) -> bool:
    print("CPU microseconds in Redis: the whole process, and the part spent in scripts")

    def meter_of(store: Redis) -> Meter:
        in_scripts = partial(store.info, "commandstats", r"cmdstat_evalsha:calls=\d+,usec=")
        return Meter(lambda: store.cpu_seconds() * 1e6, in_scripts, store.script_calls)

    def show(what: str, figures: list[float]) -> None:
        whole, in_scripts, calls = figures
        print(f"  {what:<46}{whole:7.1f}{in_scripts:7.1f}  ({calls:.2f} script calls)", flush=True)

    def purge_each(instance: Instance) -> None:
        with closing(Client(instance.admin_port)) as admin:
            for number in range(purges):
                purge_tags(admin, [f"album:{number}"])

    for name, figures in miss_and_l2_hit(binary, entries, 32, meter_of).items():
        show(f"{name} of 1 KiB, 32 at a time", figures)
    with redis() as store:
        alone = meter_of(store).idle_rates
    for size in FLEET_SIZES:
        with fleet(binary, size) as running:
            meter = meter_of(running.redis)
            totals = meter.net(partial(purge_each, running.instances[0]))
        show(f"fleet of {size}: a purge, one at a time", [total / purges for total in totals])
        beats = [(rate - base) / size for rate, base in zip(meter.idle_rates, alone, strict=True)]
        show(f"fleet of {size}: an instance's heartbeats a second", beats)
    return True


def memory(binary: Path, max_mib: int) -> bool:
    print(f"Resident memory with a max_size of {max_mib} MiB")
    met: list[bool] = []
    limit = 1.25 * max_mib + 30
    for kib in (1, 100):
        with fleet(binary, 1, f"memory.max_size = '{max_mib}MiB'\n") as running:
            instance = running.instances[0]
            time.sleep(1)
            if not met:
                idle = instance.process.resident_mib()
                met.append(
                    verdict(idle < MAX_IDLE_MIB, f"idle {idle:.1f} MiB, under {MAX_IDLE_MIB}")
                )
            bodies = flood(
                instance.proxy_port, f"/sized/{kib * 1024}/#", 10 * max_mib * 1024 // kib
            )
            resident, peak = instance.process.resident_mib(), instance.process.peak_resident_mib()
            held = instance.metric("herdgate_memory_bytes") / MIB
        require(held >= 0.8 * max_mib, f"L1 holds only {held:.1f} MiB")
        text = f"{resident:.1f} MiB (peak {peak:.1f}) after {bodies:,} bodies of {kib} KiB"
        met.append(verdict(resident <= limit, f"{text}, at most {limit:.0f}"))
    return all(met)


def entry(binary: Path) -> bool:
    """The second half of the entries is measured, so that what is spent only once does not count."""
    half, config = 50_000, "memory.max_size = '1GiB'\nroutes = [{ path = '/albums/{id}', ttl = '1h' }]"
    print("Resident memory for each reply of 1 KiB, with nginx's usual headers")
    with (
        origin(Setup()) as source,
        redis() as store,
        serving(binary, store, source.port, config) as instance,
    ):
        sizes = []
        for start in (0, half):
            fill(instance.proxy_port, (f"/albums/{start + number}" for number in range(half)))
            time.sleep(2)
            sizes.append(instance.process.resident_mib() * MIB)
        require(instance.metric("herdgate_memory_entries") == 2 * half, "L1 has lost entries")
        weight = instance.metric("herdgate_memory_bytes") / (2 * half)
    each = (sizes[1] - sizes[0]) / half
    return verdict(each <= 2200, f"{each:,.0f} bytes, at most 2,200; L1 counts {weight:,.0f}")


def main() -> int:
    parser = parser_for(__doc__, ["herd", "trips", "cost", "memory", "entry", "soak"])
    parser.add_argument("--entries", type=int, default=10_000, help="trips, cost: URLs to read")
    parser.add_argument("--purges", type=int, default=1000, help="cost: purges for each fleet")
    parser.add_argument("--max-size", type=int, default=64, help="memory: L1, in MiB")
    parser.add_argument("--seconds", type=int, default=600, help="soak: for how long")
    parser.add_argument("--rate", type=int, default=1000, help="soak: requests a second")
    options = parser.parse_args()

    parts: dict[str, Callable[[], bool]] = {
        "herd": lambda: herd(options.binary),
        "trips": lambda: trips(options.binary, options.entries),
        "cost": lambda: cost(options.binary, options.entries, options.purges),
        "memory": lambda: memory(options.binary, options.max_size),
        "entry": lambda: entry(options.binary),
        "soak": lambda: soak(options.binary, options.seconds, options.rate),
    }
    return run_parts(parts, options.only)


if __name__ == "__main__":
    sys.exit(main())
