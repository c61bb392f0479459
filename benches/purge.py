#!/usr/bin/env python3
"""Measures what invalidation costs, and exits with 1 if a target is missed.

The method is in docs/performance.md.
"""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path
from statistics import median, quantiles

from client import Client, RigError
from parts import parser_for, purge_tags, run_parts, timed_ms, verdict
from rig import Instance, fleet

INSTANCES = 3
CONNECTIONS = 16
# What the log and each instance's table of marks hold.
CAPACITY = 100_000
MAX_ITEMS = 1000
HOT_KEYS = 100

MAX_SIZE_RATIO = 2
MAX_CONFIRMATION_MS = 1
MAX_SLOW_SECONDS = 1.5
SLOW_WRITE_MS = 100
MAX_GROWTH_MIB = 16
MIN_SHARE_OF_RATE = 0.98


def write(client: Client, path: str) -> bool:
    """Returns whether its purge was confirmed."""
    response = client.send("PUT", path)
    if response.status != 204:
        raise RigError(f"a write failed: {response}")
    return not response.says("detail=purge-unconfirmed")


def count_hits(instance: Instance, paths: list[str]) -> int:
    def read(share: int) -> int:
        with closing(Client(instance.proxy_port)) as client:
            return sum(client.send("GET", path).says("hit") for path in paths[share::CONNECTIONS])

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        return sum(pool.map(read, range(CONNECTIONS)))


def purge_size(binary: Path, entries: int, rounds: int) -> bool:
    print(f"A purge of {entries:,} entries against a purge of one, {rounds} rounds")
    config = "memory.max_size = '1GiB'\nroutes = [{ path = '/{group}/{id}', tags = ['{group}'] }]\n"
    paths = {"many": [f"/many/{number}" for number in range(entries)], "one": ["/one/0"]}
    samples = {tag: group[:: max(1, len(group) // 500)] for tag, group in paths.items()}
    times: dict[str, list[float]] = {tag: [] for tag in paths}
    with fleet(binary, INSTANCES, config) as running:
        instance = running.instances[0]
        for number in range(rounds):
            for tag, group in paths.items():
                count_hits(instance, group)
                if count_hits(instance, samples[tag]) != len(samples[tag]):
                    raise RigError("the entries to purge are not all stored")
            with closing(Client(instance.admin_port)) as admin:
                for tag in sorted(paths, reverse=number % 2 == 1):
                    # The first purges after a pause are slower, whatever they cover.
                    for _ in range(50):
                        purge_tags(admin, ["nothing"])
                    times[tag].append(timed_ms(purge_tags, admin, [tag]))
            if any(count_hits(instance, sample) for sample in samples.values()):
                raise RigError("a purged entry was served")

    for tag, taken in times.items():
        spread = f"{min(taken):.2f} to {max(taken):.2f}"
        print(f"  {len(paths[tag]):>7,} covered: median {median(taken):.2f} ms ({spread})")
    ratio = median(times["many"]) / median(times["one"])
    return verdict(ratio <= MAX_SIZE_RATIO, f"ratio {ratio:.2f}, at most {MAX_SIZE_RATIO}")


def confirmation(binary: Path, writes: int, replicas: int) -> bool:
    print(f"What confirmation by {INSTANCES} instances adds to a write, {writes:,} pairs")
    print(f"  Redis replicas: {replicas}")
    config = "routes = [{ path = '/plain/{id}', invalidate_on_write = false }]\n"
    times: dict[str, list[float]] = {"plain": [], "confirmed": []}
    with fleet(binary, INSTANCES, config, replicas) as running:
        instance = running.instances[0]
        with closing(Client(instance.proxy_port)) as client:
            for number in range(writes):
                for kind, taken in times.items():
                    taken.append(timed_ms(write, client, f"/{kind}/{number}"))
        if instance.metric('herdgate_purges_total{result="confirmed"}') != writes:
            raise RigError("not exactly one write of each pair was confirmed")

    for kind, taken in times.items():
        print(
            f"  {kind:>9}: median {median(taken):.2f} ms, p99 {quantiles(taken, n=100)[98]:.2f} ms"
        )
    added = median(times["confirmed"]) - median(times["plain"])
    return verdict(added <= MAX_CONFIRMATION_MS, f"{added:.2f} ms, at most {MAX_CONFIRMATION_MS}")


def killed_instance(binary: Path, seconds: int) -> bool:
    print(f"Writes for {seconds} s after one of {INSTANCES} instances is killed")
    confirmed: list[bool] = []
    slow_until = 0.0
    with (
        fleet(binary, INSTANCES) as running,
        closing(Client(running.instances[0].proxy_port)) as client,
    ):
        running.instances[-1].process.child.kill()
        killed = time.monotonic()
        while (sent := time.monotonic()) < killed + seconds:
            confirmed.append(write(client, "/item"))
            if (time.monotonic() - sent) * 1000 > SLOW_WRITE_MS:
                slow_until = time.monotonic() - killed
            time.sleep(0.01)
    return all(
        [
            verdict(all(confirmed), f"{sum(confirmed):,} of {len(confirmed):,} confirmed"),
            verdict(
                slow_until <= MAX_SLOW_SECONDS,
                f"slow for {slow_until:.2f} s, at most {MAX_SLOW_SECONDS}",
            ),
        ]
    )


def sustained_writes(binary: Path, rate: int, seconds: int) -> bool:
    print(f"{rate:,} writes a second to distinct URLs for {seconds} s")
    hot = [f"/hot/{number}" for number in range(HOT_KEYS)]
    with fleet(binary, INSTANCES) as running:
        instances = running.instances
        # Memory may grow until the tables are full, so the run starts there.
        with closing(Client(instances[0].admin_port)) as admin:
            for batch in range(CAPACITY // MAX_ITEMS):
                purge_tags(admin, [f"{batch}-{item}" for item in range(MAX_ITEMS)])
        for instance in instances:
            count_hits(instance, hot)

        def sample() -> list[float]:
            memory = [instance.process.resident_mib() for instance in instances]
            print(
                f"  {time.monotonic() - start:3.0f} s: instances",
                ", ".join(f"{mib:.1f}" for mib in memory),
                f"MiB; Redis {running.redis.resident_mib():.1f} MiB",
            )
            return memory

        def writer(share: int) -> list[bool]:
            confirmed = []
            with closing(Client(instances[share % INSTANCES].proxy_port)) as client:
                for number in range(share, rate * seconds, CONNECTIONS):
                    time.sleep(max(0, start + number / rate - time.monotonic()))
                    if time.monotonic() > start + seconds:
                        break
                    confirmed.append(write(client, f"/items/{number}"))
            return confirmed

        def reader(instance: Instance) -> list[bool]:
            hits: list[bool] = []
            with closing(Client(instance.proxy_port)) as client:
                while time.monotonic() < start + seconds:
                    hits.append(client.send("GET", hot[len(hits) % HOT_KEYS]).says("hit"))
                    time.sleep(1 / HOT_KEYS)
            return hits

        start = time.monotonic()
        before = sample()
        with ThreadPoolExecutor(CONNECTIONS + INSTANCES) as pool:
            writers = [pool.submit(writer, share) for share in range(CONNECTIONS)]
            readers = [pool.submit(reader, instance) for instance in instances]
            while wait(writers, timeout=10).not_done:
                sample()
        growth = max(now - then for now, then in zip(sample(), before, strict=True))
        marks = max(instance.metric("herdgate_purge_marks") for instance in instances)

    writes = [confirmed for future in writers for confirmed in future.result()]
    hits = [hit for future in readers for hit in future.result()]
    return all(
        [
            verdict(
                sum(writes) >= rate * seconds * MIN_SHARE_OF_RATE,
                f"{sum(writes) / seconds:,.0f} confirmed writes a second"
                f" ({writes.count(False)} unconfirmed in all)",
            ),
            verdict(marks <= CAPACITY, f"{marks:,.0f} marks, at most {CAPACITY:,}"),
            verdict(growth <= MAX_GROWTH_MIB, f"grew {growth:.1f} MiB, at most {MAX_GROWTH_MIB}"),
            verdict(all(hits), f"{sum(hits):,} of {len(hits):,} reads of hot keys hit"),
        ]
    )


def main() -> int:
    parser = parser_for(__doc__, ["size", "confirmation", "replica", "killed", "sustained"])
    parser.add_argument("--entries", type=int, default=100_000, help="size: entries to purge")
    parser.add_argument("--rounds", type=int, default=7, help="size: times to fill and purge")
    parser.add_argument("--writes", type=int, default=5000, help="confirmation: pairs of writes")
    parser.add_argument("--rate", type=int, default=1000, help="sustained: writes a second")
    parser.add_argument("--seconds", type=int, default=60, help="sustained: for how long")
    options = parser.parse_args()

    parts: dict[str, Callable[[], bool]] = {
        "size": lambda: purge_size(options.binary, options.entries, options.rounds),
        "confirmation": lambda: confirmation(options.binary, options.writes, replicas=0),
        "replica": lambda: confirmation(options.binary, options.writes, replicas=1),
        # Past member_ttl, when the dead instance is taken off the list.
        "killed": lambda: killed_instance(options.binary, seconds=20),
        "sustained": lambda: sustained_writes(options.binary, options.rate, options.seconds),
    }
    return run_parts(parts, options.only)


if __name__ == "__main__":
    sys.exit(main())
