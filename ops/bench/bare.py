"""Makes a feature's writes with nothing but the store's own client, which is the least that they can cost the store.

Redis gets only the commands that hold the samples, in Tidemark's order. The fence, expiry and indexes count as overhead.
"""

import itertools
import json
import shlex
import struct
import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import peer
from services import CONSUME, REDIS, Seconds, timed

# Under a backlog, Tidemark's batches and commands have about this many samples, and its default bucket is this long.
PV_BATCH, QUANTILE_BATCH, MAX_MEMBERS = 125_000, 4_500, 2000
BUCKET_MS = 10_000
# An exact quantile's bins keep 7 of a float's 52 bits.
DROPPED_BITS = 45

flat = itertools.chain.from_iterable


class View(NamedTuple):
    record: str
    time: int
    page: str
    latency: float


type Commands = Iterator[tuple[object, ...]]


def views(topic: str) -> Iterator[View]:
    with subprocess.Popen([*CONSUME, "-t", topic, "-f", r"%p:%o %s\n"], stdout=subprocess.PIPE, text=True) as records:
        for line in records.stdout or ():
            record, _, value = line.partition(" ")
            event = json.loads(value)
            yield View(record, event["ts"], event["page"], event["latency_ms"])


def cells(topic: str, batch_size: int, key: Callable[[View], str]) -> Iterator[tuple[str, int, tuple[View, ...]]]:
    """Groups each batch by bucket and key, oldest bucket first."""
    for batch in itertools.batched(views(topic), batch_size, strict=False):
        groups = defaultdict(list)
        for view in batch:
            groups[view.time // BUCKET_MS, key(view)].append(view)
        for (bucket, name), members in sorted(groups.items(), key=lambda group: group[0][0]):
            yield from ((name, bucket, cell) for cell in itertools.batched(members, MAX_MEMBERS, strict=False))


def pv_commands(topic: str) -> Commands:
    for page, _, cell in cells(topic, PV_BATCH, lambda view: view.page):
        yield "ZADD", f"bare:pv:{page}", *flat((view.time, view.record) for view in cell)


def quantile_commands(topic: str) -> Commands:
    for _, bucket, cell in cells(topic, QUANTILE_BATCH, lambda _: "all"):
        bins = Counter(int.from_bytes(struct.pack(">d", view.latency)) >> DROPPED_BITS for view in cell)
        yield from (("HINCRBY", f"bare:quantile:b:{bucket}", number, count) for number, count in bins.items())
        samples = [(view, f"{view.time}:{view.latency}:{view.record}") for view in cell]
        yield "ZADD", "bare:quantile:v", *flat(sorted((view.latency, member) for view, member in samples))
        yield "ZADD", "bare:quantile:ts", *flat(sorted((view.time, member) for view, member in samples))


def piped(commands: Commands) -> Seconds:
    with tempfile.NamedTemporaryFile("w", newline="") as file:
        for command in commands:
            file.write(f"*{len(command)}\r\n" + "".join(f"${len(word)}\r\n{word}\r\n" for word in map(str, command)))
        file.flush()
        return timed(["bash", "-c", f"{shlex.join(REDIS)} --pipe <{shlex.quote(file.name)} >/dev/null"])[0]


def changes(topic: str) -> Seconds:
    peer.build()
    peer.create_tables(is_packed=False)
    read, write = shlex.join([*CONSUME, "-t", topic]), shlex.join([*peer.JAVA, "BareChanges"])
    return timed(["bash", "-o", "pipefail", "-c", f"{read} | {write}"])[0]


# For each case of features.py, its store, and what writes a topic there.
BARE_CLIENTS: dict[str, tuple[str, Callable[[str], Seconds]]] = {
    "pv": ("redis", lambda topic: piped(pv_commands(topic))),
    "exact quantile": ("redis", lambda topic: piped(quantile_commands(topic))),
    "change feed": ("cassandra", changes),
}
