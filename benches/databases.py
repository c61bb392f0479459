#!/usr/bin/env python3
"""Measures how fast a database's changes purge. It needs Debian's postgresql and mariadb-server.

The method is in docs/performance.md.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median, quantiles

from client import LOOPBACK, Client, connected, require
from parts import parser_for, run_parts, timed_ms, verdict
from rig import Fleet, fleet, free_port, running, scratch

SAMPLES = 300
MAX_SHOWN_MS = 20
MAX_BARRIER_MS = 5

RATE = 20_000
SECONDS = 10
ROWS = 400_000

ROUTES = """
    defaults.invalidates = []
    routes = [{ path = '/albums/{id}', tags = ['album:{id}'] }]
"""


@dataclass(frozen=True)
class Database:
    url: str
    client: subprocess.Popen[str]

    def run(self, statements: str) -> None:
        """Returns when they have been committed."""
        assert self.client.stdin and self.client.stdout
        self.client.stdin.write(f"{statements}; SELECT 'done';\n")
        self.client.stdin.flush()
        require(self.client.stdout.readline() == "done\n", f"this has failed: {statements[:80]}")

    def config(self) -> str:
        rules = "invalidates.albums = ['album:{row.id}']"
        return f"{ROUTES}\ndatabases.main = {{ url = '{self.url}', {rules} }}"


@contextmanager
def session(url: str, command: str) -> Iterator[Database]:
    pipe = subprocess.PIPE
    with subprocess.Popen(command.split(), stdin=pipe, stdout=pipe, text=True) as client:
        database = Database(url, client)
        database.run("CREATE TABLE albums (id int PRIMARY KEY, plays int, title text)")
        for first in range(0, ROWS, 10_000):
            rows = (f"({n}, 0, '{'t' * 100}')" for n in range(first, first + 10_000))
            database.run(f"INSERT INTO albums VALUES {','.join(rows)}")
        yield database


@contextmanager
def postgres() -> Iterator[Database]:
    tools, port = max(Path("/usr/lib/postgresql").glob("*/bin")), free_port()
    with scratch() as home, ExitStack() as stack:
        as_user = []
        if os.geteuid() == 0:
            shutil.chown(home, "nobody")
            as_user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        initialize = [*as_user, f"{tools}/initdb", "-A", "trust", "-U", "root", str(home)]
        subprocess.run(initialize, cwd=home, check=True, capture_output=True)
        flags = f"-D {home} -k {home} -h {LOOPBACK} -p {port} --wal_level=logical"
        server = stack.enter_context(running(*as_user, tools / "postgres", *flags.split()))
        server.until_logged("ready to accept connections")
        url = f"postgres://root@{LOOPBACK}:{port}/postgres"
        yield stack.enter_context(session(url, f"psql -XAtq -v ON_ERROR_STOP=1 {url}"))


@contextmanager
def mariadb() -> Iterator[Database]:
    port = free_port()
    with scratch() as home, ExitStack() as stack:
        usual = ["--no-defaults", f"--datadir={home}"] + ["--user=root"] * (os.geteuid() == 0)
        initialize = ["mariadb-install-db", *usual, "--auth-root-authentication-method=normal"]
        subprocess.run(initialize, check=True, capture_output=True)
        flags = f"--socket={home}/socket --bind-address={LOOPBACK} --port={port}"
        log = "--log-bin=log --binlog-format=ROW"
        server = stack.enter_context(
            running("/usr/sbin/mariadbd", *usual, *f"{flags} {log}".split())
        )
        server.until_logged("ready for connections")
        client = f"mariadb --no-defaults -BNn -uroot -h{LOOPBACK} -P{port} test"
        yield stack.enter_context(session(f"mysql://root@{LOOPBACK}:{port}/test", client))


def spread(times: list[float]) -> str:
    return f"{median(times):.1f} ms at the median, {quantiles(times, n=100)[98]:.1f} at p99"


def until_shown_ms(database: Database, clients: list[Client], album: int) -> float:
    """From before the statement is sent, until no instance has the old entry."""
    path = f"/albums/{album}"
    # Each instance has an entry of its own, so that one's refill cannot hide another's purge.
    paths = [f"{path}?{number}" for number, _ in enumerate(clients)]
    for client, own in zip(clients, paths, strict=True):
        while not client.send("GET", own).says("hit"):
            pass
    start = time.perf_counter()
    database.run(f"UPDATE albums SET plays = plays + 1 WHERE id = {album}")
    for client, own in zip(clients, paths, strict=True):
        while client.send("GET", own).says("hit"):
            require(time.perf_counter() < start + 5, "a commit did not show")
            time.sleep(0.0002)
    return (time.perf_counter() - start) * 1000


def shown(database: Database, following: Fleet) -> bool:
    with connected(each.proxy_port for each in following.instances) as clients:
        times = [until_shown_ms(database, clients, album) for album in range(SAMPLES)]
    return verdict(median(times) < MAX_SHOWN_MS, f"a commit shows everywhere in {spread(times)}")


def write(client: Client) -> None:
    response = client.send("POST", "/albums/none")
    require(response.cache_status == "herdgate; fwd=method", f"unconfirmed: {response}")


def barrier(database: Database, following: Fleet, plain: Fleet) -> bool:
    """Each write comes straight after a commit, as if its origin had made that."""
    with connected(each.proxy_port for each in following.instances + plain.instances) as clients:
        times: list[list[float]] = [[] for _ in clients]
        for album in range(SAMPLES):
            for client, taken in zip(clients, times, strict=True):
                database.run(f"UPDATE albums SET plays = plays + 1 WHERE id = {album}")
                taken.append(timed_ms(write, client))
                # So that one fleet's work does not fall into the other's time.
                time.sleep(0.005)
    size = len(following.instances)
    without = median(time for taken in times[size:] for time in taken)
    added = max(median(taken) - without for taken in times[:size])
    text = f"the barrier adds {added:.1f} ms to a write of {without:.1f}, on the slowest instance"
    return verdict(added < MAX_BARRIER_MS, text)


def keeps_up(database: Database, following: Fleet, rows_at_once: int) -> bool:
    instances = following.instances
    counted = partial(sum_of, following, "herdgate_database_changes_total", 'purged="tags"')
    before, cpu = counted(), [each.process.cpu_seconds() for each in instances]
    start, lag = time.monotonic(), 0.0
    for first in range(0, RATE * SECONDS, rows_at_once):
        time.sleep(max(0, start + first / RATE - time.monotonic()))
        rows = f"id >= {first} AND id < {first + rows_at_once}"
        database.run(f"UPDATE albums SET plays = plays + 1 WHERE {rows}")
        if first % (RATE // 4) == 0:
            lag = max(lag, sum_of(following, "herdgate_database_lag_seconds"))
    seconds = time.monotonic() - start
    with connected([instances[0].proxy_port]) as [client]:
        write(client)
    require(counted() - before == RATE * SECONDS, "not every row has purged its own tag")
    used = [each.process.cpu_seconds() - then for each, then in zip(instances, cpu, strict=True)]
    rate = RATE * SECONDS / seconds
    text = (
        f"{rate:,.0f} rows a second, {rows_at_once} to a commit: at most {lag * 1000:.0f} ms behind;"
        f" the follower takes {max(used) / seconds:.0%} of a core, others {min(used) / seconds:.0%}"
    )
    return verdict(rate > RATE * 0.99 and lag < 0.5, text)


def sum_of(running_fleet: Fleet, name: str, label: str = "") -> float:
    return sum(each.metric(name, label) for each in running_fleet.instances)


def measure(binary: Path, server: Callable[[], AbstractContextManager[Database]]) -> bool:
    print(server.__name__)
    with server() as database, fleet(binary, 3, database.config()) as following:
        results = [shown(database, following)]
        with fleet(binary, 3, ROUTES) as plain:
            results.append(barrier(database, following, plain))
        results.extend(keeps_up(database, following, rows) for rows in (50, 500))
    return all(results)


def main() -> int:
    parts = {"postgres": postgres, "mariadb": mariadb}
    given = parser_for(__doc__, list(parts)).parse_args()
    measures = {name: partial(measure, given.binary, server) for name, server in parts.items()}
    return run_parts(dict(measures), given.only)


if __name__ == "__main__":
    sys.exit(main())
