#!/usr/bin/env python3
"""Measures `learn` on a long journal, and what `[journal]` adds to a hit. It needs wrk.

The method is in docs/performance.md.
"""

import json
import os
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

from client import fill, require
from load import Traffic
from parts import parser_for, run_parts, verdict
from rig import fleet, scratch
from tags import ROUNDS, cpu_us_a_hit

LINES = 1_000_000
MAX_SECONDS = 60
MAX_MIB = 1024
MAX_HIT_RATIO = 1.05

PATHS_OF_RESOURCE = ("", "/{id}", "/{id}/notes", "/{id}/stats")


def requests(resources: int) -> Iterator[dict[str, object]]:
    """Twenty users, and 5% writes. A write changes its item and the list that mentions it."""
    dice = random.Random(1)
    versions: Counter[object] = Counter()
    weights = [(rank + 1) ** -0.5 for rank in range(resources)]
    for number, resource in enumerate(dice.choices(range(resources), weights, k=LINES)):
        item, draw = int(dice.paretovariate(0.6)) % 2000, dice.random()
        line: dict[str, object] = {"at": (number + 1) * 1000, "us": 500, "host": "h", "status": 200}
        line["headers"] = [["authorization", f"user{dice.randrange(20)}"]]
        url, ids, version = f"/r{resource}x/{item}", [item], versions[resource, item]
        if draw < 0.05:
            versions.update([(resource, item), (resource, "page", item // 20)])
            values = {"fields": [dice.choice(["title", "body"])], "found": {"reply.id": [str(item)]}}
            yield line | {"method": "PATCH", "url": url, "sent": "x", "values": values}
            continue
        if draw < 0.35:
            page = item // 20
            url, ids = f"/r{resource}x?page={page}", list(range(page * 20, page * 20 + 20))
            version = versions[resource, "page", page]
        else:
            url += dice.choice(["", "/notes", "/stats"])
        values = {"found": {"reply..id": [str(each) for each in ids]}}
        yield line | {"method": "GET", "url": url, "body": str(version), "values": values}


def timed(command: list[str | Path], output: Path) -> tuple[float, int]:
    """Seconds, and the peak of memory in MiB."""
    start = time.monotonic()
    with output.open("w") as file, subprocess.Popen(command, stdout=file) as process:
        _, status, usage = os.wait4(process.pid, 0)
    require(status == 0, f"{command[1]} has failed")
    return time.monotonic() - start, usage.ru_maxrss >> 10


def learn(binary: Path, resources: int) -> bool:
    with scratch() as folder:
        journal, api, first, learnt = (folder / name for name in ("j", "api", "first", "learnt"))
        with journal.open("w") as file:
            print(json.dumps({"journal": 2, "at": 0, "key": "k", "machine": "m"}), file=file)
            file.writelines(f"{json.dumps(line)}\n" for line in requests(resources))
        paths = [f"/r{number}x{rest}" for number in range(resources) for rest in PATHS_OF_RESOURCE]
        api.write_text(json.dumps({"openapi": "3.0.0", "paths": {path: {} for path in paths}}))
        timed([binary, "init", "--upstream", "http://127.0.0.1:1", "--openapi", api], first)
        seconds, mib = timed([binary, "learn", "--config", first, journal], learnt)
        text = f"{len(paths)} paths: {seconds:.0f} s, {mib} MiB; {learnt.stat().st_size >> 10} KiB"
    return verdict(seconds < MAX_SECONDS and mib < MAX_MIB, text)


def hits(binary: Path) -> bool:
    """Two instances on one core are loaded at once, so that noise falls on both."""
    routes = "server.threads = 1\nroutes = [{ path = '/{*rest}' }]"
    with (
        scratch() as folder,
        fleet(binary, 1, routes) as plain,
        fleet(binary, 1, f"{routes}\njournal.path = '{folder}/journal'") as recording,
        ThreadPoolExecutor() as pool,
    ):
        instances = [plain.instances[0], recording.instances[0]]
        traffic = Traffic()
        for instance in instances:
            for thread in os.listdir(f"/proc/{instance.process.child.pid}/task"):
                os.sched_setaffinity(int(thread), {max(os.sched_getaffinity(0))})
            fill(instance.proxy_port, traffic.paths())
        cost = partial(cpu_us_a_hit, traffic=traffic)
        rounds = [list(pool.map(cost, instances)) for _ in range(ROUNDS)]
    ratio = median(with_journal / without for without, with_journal in rounds)
    return verdict(ratio < MAX_HIT_RATIO, f"a hit costs {ratio:.2f} times as much with a journal")


def main() -> int:
    given = parser_for(__doc__, ["few", "many", "hits"]).parse_args()
    parts = {
        "few": partial(learn, given.binary, 20),
        "many": partial(learn, given.binary, 250),
        "hits": partial(hits, given.binary),
    }
    return run_parts(dict(parts), given.only)


if __name__ == "__main__":
    sys.exit(main())
