"""Checks that a contender's counters and windows hold every view of its run."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator

from peer import PEERS
from services import CONSUME, HERE, KCAT, REDIS, output

PEER_RESULTS, PEER_RESULT_PARTITIONS = "peer.results", 4
# Parsing each record as JSON would take longer than the run did.
WINDOW_AND_VIEWS = re.compile(rb'("key":"[^"]*","start":[^,]*,"end":[^,]*),.*?"values":\{[^}]*?"views":(\d+)')
VIEWS = re.compile(rb'"views":(\d+)')


def counted(contender: str, job: str) -> int:
    """How many views the contender's Redis counters hold."""
    if contender in PEERS:
        add_up = "local n = 0 for _, key in ipairs(redis.call('KEYS', ARGV[1])) do n = n + redis.call('GET', key) end"
        return int(output(*REDIS, "EVAL", f"{add_up} return n", 0, "peer:counter:*"))
    answer = output(contender, "query", "analyzer", "views", "--at", "latest", "--config", HERE / f"jobs/{job}.toml")
    return int(json.loads(answer)["value"])


def next_peer_results() -> list[list[str]]:
    """Returns kcat's options for reading what each partition gets from now on."""
    ends = output(*KCAT, "-Q", *(f"-t{PEER_RESULTS}:{number}:-1" for number in range(PEER_RESULT_PARTITIONS)))
    return [["-t", PEER_RESULTS, "-p", number, "-o", end] for number, end in re.findall(r"\[(\d+)\] offset (\d+)", ends)]


def chunks_of_lines(reads: list[list[str]]) -> Iterator[bytes]:
    for read in reads:
        with subprocess.Popen([*CONSUME, *read], stdout=subprocess.PIPE) as records:
            while records.stdout and (lines := records.stdout.read(1 << 20)):
                yield lines + records.stdout.readline()


def windowed(job: str, reads: list[list[str]]) -> int:
    """How many views the latest result of each window holds."""
    if job in ("sessions", "spilled"):
        # Nothing corrects these millions of windows, so each has one record, and a second would fail the check.
        return sum(sum(map(int, VIEWS.findall(lines))) for lines in chunks_of_lines(reads))
    latest: dict[bytes, bytes] = {}
    for lines in chunks_of_lines(reads):
        latest.update(WINDOW_AND_VIEWS.findall(lines))
    return sum(map(int, latest.values()))


def check(contender: str, job: str, name: str, count: int, peer_results: list[list[str]]) -> None:
    if job in ("full", "indexed", "packed") and (views := counted(contender, job)) != count:
        sys.exit(f"{contender} counted {views} of {count} views")
    if contender in PEERS:
        # They drop late events without a word, and Kafka Streams holds its last windows back.
        if contender != "streams" and not 0.99 * count <= (views := windowed(job, peer_results)) <= count:
            sys.exit(f"the windows of {contender} hold {views} of {count} views")
        return
    status = map(json.loads, output(contender, "status", "--config", HERE / f"jobs/{job}.toml").splitlines())
    too_late = sum(line["ledger"]["too_late"] for line in status if line["kind"] == "partition")
    if (views := windowed(job, [["-t", f"{name}.results"]])) + too_late != count:
        sys.exit(f"the windows of {contender} hold {views} of {count} views, and {too_late} were too late")
