#!/usr/bin/env python3
"""Measures memory under a mixed overload, and L1's hit rate against plain LRU."""

import json
import random
import resource
import sys
import time
from collections import Counter, OrderedDict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import accumulate
from pathlib import Path

import crowd
import tokens
from client import LOOPBACK, Client
from parts import parser_for, run_parts, verdict
from rig import HERE, MIB, Instance, fleet, herdgate, running, scratch

SIZES = [1 << power for power in range(10, 23, 2)]
CODINGS = ["", "", "Accept-Encoding: gzip\r\n", "Accept-Encoding: gzip, br\r\n"]
CLIENTS = 16
SLOW_CLIENTS = 60
HTTP2_CONNECTIONS = 20
STREAMS = 200
IDLE_CONNECTIONS = 5000
TOKENS = 100_000
IDLE_SECONDS = 15
MIN_SPARE = 0.1


def mixed_paths(total_bytes: int) -> list[str]:
    """About the same number of bytes in each size."""
    kinds = ["json", "gzip", "chunked", "page", "private-page"]
    return [
        f"/{kinds[number % len(kinds)]}/{size}/{number}"
        for size in SIZES
        for number in range(min(total_bytes // len(SIZES) // size, 10_000))
    ]


def mixed_config(max_mib: int) -> str:
    warm = [f"/json/60000/warm-{number}" for number in range(max_mib * MIB * 2 // 60_000)]
    return f"""
        memory.max_size = '{max_mib}MiB'
        upstreams.origin.preserve_host = false
        server.client_timeout = '10m'
        auth.users.{tokens.JWT}
        [[routes]]
        path = '/{{*rest}}'
        keep_warm = {json.dumps(warm[:10_000])}
        [[routes]]
        path = '/page/{{size}}/{{id}}'
        compose.album.path = '/json/{{size}}/part-{{id}}'
        compose.owner.path = '/json/1024/{{album.owner}}'
        [[routes]]
        path = '/private-page/{{size}}/{{id}}'
        compose.report.path = '/private/{{size}}/{{id}}'
        [[routes]]
        path = '/tenant'
        ttl = '1h'
        auth = 'users'
        share_by = ['tenant']
    """


def formula_mib(max_mib: int) -> float:
    """That of docs/overload.md, for all that `memory` does at once."""
    moving = CLIENTS + SLOW_CLIENTS + HTTP2_CONNECTIONS
    requests = CLIENTS + SLOW_CLIENTS + HTTP2_CONNECTIONS * STREAMS
    kib = 20 * (IDLE_CONNECTIONS + moving) + 14 * requests + 256 * moving
    return 1.5 * max_mib + 64 + 32 + 32 + kib / 1024


def read_all(port: int, paths: list[str]) -> Counter[int]:
    dice, statuses = random.Random(paths[0]), Counter[int]()
    with closing(Client(port)) as client:
        for path in paths:
            client.ask("GET", path, lines=dice.choice(CODINGS))
            response = client.answer()
            statuses[response.status] += 1
            if response.status not in (200, 503):
                print(f"  {path}: {response.cache_status}: {response.body[:300]!r}")
    return statuses


def memory(binary: Path, max_mib: int) -> bool:
    paths, dice = mixed_paths(12 * max_mib * MIB), random.Random(1)
    total = sum(int(path.split("/")[2]) for path in paths) / MIB
    print(f"memory: {total:.0f} MiB of data, max_size {max_mib} MiB, {SLOW_CLIENTS} slow clients")
    with fleet(binary, 1, mixed_config(max_mib)) as running_fleet:
        (instance,) = running_fleet.instances
        port, statuses = instance.proxy_port, Counter[int]()
        crowd.show_tokens(port, "/tenant", TOKENS)
        with ExitStack() as slow, ThreadPoolExecutor(CLIENTS) as pool:
            slow.enter_context(crowd.idle_after_upload(port, IDLE_CONNECTIONS, 60_000))
            for with_slow_clients in (False, True):
                dice.shuffle(paths)
                shares = [pool.submit(read_all, port, paths[n::CLIENTS]) for n in range(CLIENTS)]
                large = [path for path in paths if int(path.split("/")[2]) >= MIB]
                for path in large[:SLOW_CLIENTS] if with_slow_clients else []:
                    slow.enter_context(crowd.stall(port, path))
                for number in range(HTTP2_CONNECTIONS if with_slow_clients else 0):
                    streams = [f"/sized/200000/{number}-{stream}" for stream in range(STREAMS)]
                    slow.enter_context(crowd.stall_streams(port, streams))
                statuses += sum((share.result() for share in shares), Counter[int]())
        peak = instance.process.peak_resident_mib()
        time.sleep(IDLE_SECONDS)
        idle = instance.process.resident_mib()
        print(f"  statuses {dict(statuses)}; {idle:.0f} MiB when idle with L1 full")
    formula = formula_mib(max_mib)
    is_met = peak <= formula * (1 - MIN_SPARE) and idle < peak and set(statuses) <= {200, 503}
    return verdict(is_met, f"peak {peak:.0f} MiB, where the formula gives {formula:.0f} MiB")


@contextmanager
def alone(binary: Path, max_mib: int) -> Iterator[Instance]:
    with running(sys.executable, HERE / "origin.py") as origin, scratch() as directory:
        port = origin.until_logged(r"port (\d+)\n")[1]
        file = directory / "herdgate.toml"
        file.write_text(
            f"server.listen = '{LOOPBACK}:0'\nadmin.listen = '{LOOPBACK}:0'\n"
            f"upstreams.origin.url = 'http://{LOOPBACK}:{port}'\nmemory.max_size = '{max_mib}MiB'"
        )
        with herdgate(binary, "serve", "--config", file) as instance:
            yield instance


def zipf(binary: Path, max_mib: int, exponent: float) -> bool:
    """The LRU is charged for bodies alone, and herdgate for all that it holds."""
    dice, keys, reads = random.Random(1), 5000, 30_000
    sizes = [int(1024 * 1024 ** dice.random()) for _ in range(keys)]
    weights = list(accumulate(1 / rank**exponent for rank in range(1, keys + 1)))
    lru: OrderedDict[int, int] = OrderedDict()
    hits = lru_hits = held = 0
    with alone(binary, max_mib) as instance, closing(Client(instance.proxy_port)) as client:
        for key in dice.choices(range(keys), cum_weights=weights, k=reads):
            hits += client.send("GET", f"/sized/{sizes[key]}/{key}").says("hit")
            lru_hits += key in lru
            held += sizes[key] - lru.pop(key, 0)
            lru[key] = sizes[key]
            while held > max_mib * MIB:
                held -= lru.popitem(last=False)[1]
    print(f"zipf: exponent {exponent}, {sum(sizes) / MIB:.0f} MiB of data, L1 of {max_mib} MiB")
    return verdict(hits >= lru_hits, f"{hits / reads:.1%} hits, and {lru_hits / reads:.1%} for LRU")


def main() -> int:
    parser = parser_for(__doc__, ["memory", "zipf"])
    parser.add_argument("--max-size", type=int, default=64, help="of L1, in MiB")
    given = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    parts = {
        "memory": lambda: memory(given.binary, given.max_size),
        "zipf": lambda: sum(zipf(given.binary, given.max_size, power) for power in (0.8, 1)) == 2,
    }
    return run_parts(parts, given.only)


if __name__ == "__main__":
    sys.exit(main())
