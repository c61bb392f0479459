"""Mixed traffic for a long time, after which nothing may still be growing."""

import random
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path
from statistics import median
from threading import Event

from client import Client, connected, require
from parts import verdict
from rig import Fleet, Instance, fleet

INSTANCES = 3
WORKERS = 12
KEYS = 5000
REQUESTS_PER_CONNECTION = 200
SAMPLES = 30

CONFIG = """
[[routes]]
path = ['/brief/{id}', '/missing/{id}']
ttl = '5s'
negative_ttl = '2s'
stale_while_revalidate = '2s'
stale_if_error = '2s'
tags = ['item:{id}']
"""

# How far the last third may lie above the middle third: a share of it, and an amount.
SLACK = {"MiB": (0.03, 1), "descriptors": (0.05, 5), "tasks": (0.05, 5), "Redis keys": (0.1, 20)}


def one_request(proxy: Client, admin: Client, chance: random.Random) -> str:
    """Returns what it was. Low ids are the most popular."""
    number, kind = int(KEYS ** chance.random()), chance.random()
    if kind < 0.02:
        response = admin.send("POST", "/purge", {"tags": [f"item:{number}"]})
        name, statuses = "purges", {200, 202}
    elif kind < 0.07:
        response, name, statuses = proxy.send("PUT", f"/brief/{number}"), "writes", {204}
    elif kind < 0.12:
        response, name, statuses = proxy.send("GET", f"/missing/{number}"), "404s", {404}
    else:
        response, statuses = proxy.send("GET", f"/brief/{number}"), {200}
        name = "hits" if response.says("hit") else "misses"
    require(response.status in statuses, f"among the {name}: {response}")
    unconfirmed = response.status == 202 or response.says("detail=purge-unconfirmed")
    return f"unconfirmed {name}" if unconfirmed else name


def work(instance: Instance, seed: int, pause: float, stop: Event) -> Counter[str]:
    done: Counter[str] = Counter()
    chance, start = random.Random(seed), time.monotonic()
    while not stop.is_set():
        with connected([instance.proxy_port, instance.admin_port]) as (proxy, admin):
            for _ in range(REQUESTS_PER_CONNECTION):
                if stop.wait(start + done.total() * pause - time.monotonic()):
                    break
                done[one_request(proxy, admin, chance)] += 1
    return done


def sample(running: Fleet) -> dict[str, list[float]]:
    return {
        "MiB": [instance.process.resident_mib() for instance in running.instances],
        "descriptors": [instance.process.descriptors() for instance in running.instances],
        "tasks": [instance.metric("herdgate_tasks") for instance in running.instances],
        "Redis keys": [running.redis.key_count()],
    }


def listed(values: list[float]) -> str:
    return "/".join(f"{round(value, 1):g}" for value in values)


def is_flat(name: str, series: list[list[float]]) -> bool:
    """Each instance is judged by itself. The first third is the warm-up."""
    third, (share, amount) = len(series) // 3, SLACK[name]
    middle, last = (
        [median(values) for values in zip(*part, strict=True)]
        for part in (series[third:-third], series[-third:])
    )
    flat = all(now <= then * (1 + share) + amount for then, now in zip(middle, last, strict=True))
    return verdict(
        flat, f"{name}: {listed(middle)} in the middle third, {listed(last)} in the last"
    )


def soak(binary: Path, seconds: int, rate: int) -> bool:
    print(f"{rate:,} mixed requests a second on {INSTANCES} instances for {seconds} s")
    samples, stop = [], Event()
    with fleet(binary, INSTANCES, CONFIG) as running, ThreadPoolExecutor(WORKERS) as pool:
        start = time.monotonic()
        try:
            workers = [
                pool.submit(work, running.instances[seed % INSTANCES], seed, WORKERS / rate, stop)
                for seed in range(WORKERS)
            ]
            for number in range(1, SAMPLES + 1):
                pause = start + seconds * number / SAMPLES - time.monotonic()
                if wait(workers, pause, FIRST_EXCEPTION).done:
                    break
                samples.append(sample(running))
                shown = ", ".join(
                    f"{listed(values)} {name}" for name, values in samples[-1].items()
                )
                print(f"  {time.monotonic() - start:4.0f} s: {shown}", flush=True)
        finally:
            stop.set()
        done = sum((worker.result() for worker in workers), Counter[str]())

    print(" ", ", ".join(f"{times:,} {name}" for name, times in done.most_common()))
    require(done.total() >= 0.9 * rate * seconds, "the traffic fell behind its schedule")
    flat = [is_flat(name, [each[name] for each in samples]) for name in SLACK]
    return all(flat)
