"""Starts and empties the services of ops/stack, and times a command together with what it costs them."""

import functools
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cql

HERE = Path(__file__).resolve().parent
STACK = HERE.parent / "stack"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
JARS = Path(os.environ.get("STACK_JARS", CACHE / "tidemark-jars"))
QUIET = "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"
KCAT = ["kcat", "-b", f"127.0.0.1:{os.environ.get('KAFKA_PORT', '9092')}"]
# kcat pauses for a second whenever its queue is full, and sees the end only after an empty fetch.
CONSUME = [
    *(*KCAT, "-C", "-e", "-q", "-X", "fetch.wait.max.ms=10"),
    *("-X", "queued.min.messages=10000000", "-X", "queued.max.messages.kbytes=1000000"),
]
REDIS = ["redis-cli", "-p", os.environ.get("REDIS_PORT", "6379")]
SERVICES = ("kafka", "cassandra", "redis")
# The services are at rest once they take less than this share of a core for this long.
RESTING_LOAD, RESTING_SECONDS = 0.15, 0.25
MAX_SETTLING_SECONDS = 120

type Seconds = dict[str, float]


def output(*command: object, cwd: Path | None = None) -> str:
    return subprocess.run(list(map(str, command)), check=True, text=True, stdout=subprocess.PIPE, cwd=cwd).stdout


def prepare() -> None:
    os.environ.setdefault("CASSANDRA_HEAP", "4g")
    output(HERE.parent / "setup", "kcat=kcat", "/usr/bin/time=time")
    output(STACK, "up", *SERVICES, "registry")


def afresh(topic: str) -> str:
    """Empties the stores, and returns a new name to run under."""
    for keyspace in re.findall(rb'"(bench_\w+)"', cql.execute("SELECT JSON keyspace_name FROM system_schema.keyspaces")):
        cql.execute(f"DROP KEYSPACE {keyspace.decode()}")
    output(*REDIS, "FLUSHALL")
    name = f"bench_{time.time_ns() // 1_000_000}"
    os.environ.update(NAME=name, TOPIC=topic)
    return name


@functools.cache
def service_pids() -> list[str]:
    return output(STACK, "pid", *SERVICES).split()


def service_seconds() -> Seconds:
    stats = (Path(f"/proc/{pid}/stat").read_text().rsplit(") ")[-1].split() for pid in service_pids())
    ticks = (int(stat[11]) + int(stat[12]) for stat in stats)
    return {name: spent / os.sysconf("SC_CLK_TCK") for name, spent in zip(SERVICES, ticks, strict=True)}


def settled() -> Seconds:
    """Waits for flushes, compactions and collections that are under way, and returns the services' CPU at their end."""
    spent, deadline = service_seconds(), time.monotonic() + MAX_SETTLING_SECONDS
    while time.monotonic() < deadline:
        time.sleep(RESTING_SECONDS)
        earlier, spent = spent, service_seconds()
        if sum(spent.values()) - sum(earlier.values()) < RESTING_LOAD * RESTING_SECONDS:
            return earlier
    sys.exit("the services do not come to rest, so something else is using them")


def timed(command: list[str]) -> tuple[Seconds, int]:
    """Also returns its peak memory in MiB. GNU time measures that, because a child would inherit this process's peak.

    What the services go on doing after the command counts as their CPU, and as wall time with every core at work on it.
    """
    with tempfile.NamedTemporaryFile("r") as report:
        settled()
        before, started = service_seconds(), time.monotonic()
        subprocess.run(["time", "-o", report.name, "-f", "%U %S %M", *command], stdout=sys.stderr, check=True)
        wall, (user, system, peak_kib) = time.monotonic() - started, map(float, report.read().split())
    at_exit, after = service_seconds(), settled()
    deferred = (sum(after.values()) - sum(at_exit.values())) / (os.process_cpu_count() or 1)
    services = {service: spent - before[service] for service, spent in after.items()}
    return {"wall": wall + deferred, "deferred": deferred, "worker": user + system} | services, int(peak_kib) // 1024


def micros_an_event(small: Seconds, large: Seconds, further_events: int) -> Seconds:
    """Both runs pay for start-up, so the difference leaves it out."""
    return {part: (large[part] - small[part]) * 1e6 / further_events for part in large}


def medians(runs: list[Seconds]) -> Seconds:
    return {part: statistics.median(figures[part] for figures in runs) for part in runs[0]}
