#!/usr/bin/env python3
"""Runs one job through each contender on the same backlog and services, and prints a JSON line for each.

A contender is `flink`, `streams` or the path of a tidemark binary. Each runs on a small and on a large topic, and the
figures are the difference, so that neither start-up nor a JVM's warm-up counts. It needs a JDK 25, installs what else
is missing, starts ops/stack, and empties that stack's Redis.
"""

import argparse
import filecmp
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.request import Request, urlopen

HERE = Path(__file__).resolve().parent
STACK = HERE.parent / "stack"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
JARS = Path(os.environ.get("STACK_JARS", CACHE / "tidemark-jars"))
KCAT = ["kcat", "-b", f"127.0.0.1:{os.environ.get('KAFKA_PORT', '9092')}"]
# kcat pauses for a second whenever its queue is full.
PREFETCH = ["-X", "queued.min.messages=10000000", "-X", "queued.max.messages.kbytes=1000000"]
REDIS = ["redis-cli", "-p", os.environ.get("REDIS_PORT", "6379")]
REGISTRY = f"http://127.0.0.1:{os.environ.get('REGISTRY_PORT', '8081')}/apis/ccompat/v6"
USE_REGISTRY = f"[registry]\nurl = '{REGISTRY}'\n"
HEAP = os.environ.get("PEER_HEAP", "3g")
QUIET = "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"
PEERS = ("flink", "streams")
PEER = [
    os.environ.get("PEER_JAVA", "java"),
    QUIET,
    *("-XX:+UseParallelGC", "-XX:+UseTransparentHugePages", f"-Xms{HEAP}", f"-Xmx{HEAP}"),
    "-XX:+UseCompactObjectHeaders",
    f"-Dparallelism={os.environ.get('PEER_THREADS', '2')}",
    "--add-opens=java.base/java.util=ALL-UNNAMED",
    *("--enable-native-access=ALL-UNNAMED", "--sun-misc-unsafe-memory-access=allow"),
    *("-cp", f"{JARS}/peers/classes:{JARS}/peers/lib/*"),
]
SERVICES = ("kafka", "cassandra", "redis")

Seconds = dict[str, float]


def output(*command: object, cwd: Path | None = None) -> str:
    return subprocess.run(list(map(str, command)), check=True, text=True, stdout=subprocess.PIPE, cwd=cwd).stdout


def build_peers() -> None:
    home = JARS / "peers"
    if not (home / "lib").exists() or not filecmp.cmp(HERE / "peers/pom.xml", home / "pom.xml", shallow=False):
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir(parents=True)
        shutil.copyfile(HERE / "peers/pom.xml", home / "pom.xml")
        output("mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=partial", cwd=home)
        (home / "partial").rename(home / "lib")
    sources = (HERE / "peers/src/main/java").glob("*.java")
    output("javac", "--release", 25, "-cp", f"{home}/lib/*", "-d", home / "classes", *sources)


def create_topic(topic: str, partitions: int) -> bool:
    """Returns whether the topic is new."""
    if f'topic "{topic}"' in output(*KCAT, "-L"):
        return False
    tool = ("java", QUIET, "-cp", f"{JARS}/kafka/lib/*", "org.apache.kafka.tools.TopicCommand")
    output(*tool, "--bootstrap-server", KCAT[-1], "--create", "--topic", topic, "--partitions", partitions)
    return True


def backlog(count: int, partitions: int, shape: list[str]) -> str:
    topic = "-".join(["views", str(count), str(partitions), *(word.strip("-") for word in shape)])
    if create_topic(topic, partitions):
        with subprocess.Popen([str(HERE / "events.py"), str(count), *shape], stdout=subprocess.PIPE) as events:
            produce = [*KCAT, "-P", "-t", topic, "-K", "\t", "-z", "lz4", "-X", "linger.ms=200"]
            subprocess.run(produce, stdin=events.stdout, check=True)
    return topic


def encoded_backlog(binary: str, count: int, partitions: int, schema: Path) -> str:
    """The usual events, which `tidemark feed` encodes by a schema that is registered for the topic."""
    topic = f"views-{count}-{partitions}-{schema.suffix[1:]}"
    definition = {"schema": schema.read_text(), "schemaType": "AVRO" if schema.suffix == ".avsc" else "PROTOBUF"}
    headers = {"content-type": "application/vnd.schemaregistry.v1+json"}
    urlopen(Request(f"{REGISTRY}/subjects/{topic}-value/versions", json.dumps(definition).encode(), headers)).close()
    if create_topic(topic, partitions):
        with tempfile.NamedTemporaryFile("w") as config:
            config.write(f"name = 'feed'\nkafka.brokers = '{KCAT[-1]}'\n{USE_REGISTRY}[stream.s]\ntopics = '{topic}'")
            config.flush()
            script = '"$0" "$1" | cut -f2 | "$2" feed - --key user --config "$3"'
            output("bash", "-o", "pipefail", "-c", script, HERE / "events.py", count, binary, config.name)
    return topic


def service_seconds() -> Seconds:
    pids = output(STACK, "pid", *SERVICES).split()
    stats = (Path(f"/proc/{pid}/stat").read_text().rsplit(") ")[-1].split() for pid in pids)
    ticks = (int(stat[11]) + int(stat[12]) for stat in stats)
    return {name: spent / os.sysconf("SC_CLK_TCK") for name, spent in zip(SERVICES, ticks, strict=True)}


def counted(contender: str, config: Path) -> int:
    """How many views the contender's Redis counters hold."""
    if contender in PEERS:
        add_up = "local n = 0 for _, key in ipairs(redis.call('KEYS', ARGV[1])) do n = n + redis.call('GET', key) end"
        return int(output(*REDIS, "EVAL", f"{add_up} return n", 0, "peer:counter:*"))
    answer = output(contender, "query", "analyzer", "views", "--at", "latest", "--config", config)
    return int(json.loads(answer)["value"])


def peer_results_ends() -> list[str]:
    return [output(*KCAT, "-Q", "-t", f"peer.results:{number}:-1").split()[-1] for number in range(4)]


def windowed(topic: str, *reads: tuple[object, ...]) -> int:
    """How many views the latest result of each window holds. Each read is kcat's options for a part of the topic."""
    latest: dict[tuple[str, object, object], int] = {}
    for read in reads:
        for line in output(*KCAT, "-C", "-e", "-q", *PREFETCH, "-t", topic, *read).splitlines():
            record = json.loads(line)
            views = 0 if record.get("kind") == "retraction" else record["values"]["views"]
            latest[record["key"], record["start"], record["end"]] = views
    return sum(latest.values())


def added_up(topic: str, *reads: tuple[object, ...]) -> int:
    """As `windowed`, for windows that have one record each and are too many to hold."""
    total = 0
    for read in reads:
        command = [*KCAT, "-C", "-e", "-q", *PREFETCH, "-t", topic, *map(str, read)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as records:
            while records.stdout and (lines := b"".join(records.stdout.readlines(1 << 20))):
                total += sum(map(int, re.findall(rb'"views":(\d+)', lines)))
    return total


def check(contender: str, job: str, name: str, count: int, peer_starts: list[str]) -> None:
    config, total = HERE / f"jobs/{job}.toml", added_up if job == "spilled" else windowed
    if job in ("full", "indexed", "packed") and (views := counted(contender, config)) != count:
        sys.exit(f"{contender} counted {views} of {count} views")
    if contender in PEERS:
        # They drop late events without a word, and Kafka Streams holds its last windows back.
        reads = (("-p", number, "-o", start) for number, start in enumerate(peer_starts))
        if contender == "flink" and not 0.99 * count <= (views := total("peer.results", *reads)) <= count:
            sys.exit(f"the windows of {contender} hold {views} of {count} views")
        return
    status = map(json.loads, output(contender, "status", "--config", config).splitlines())
    too_late = sum(line["ledger"]["too_late"] for line in status if line["kind"] == "partition")
    if (views := total(f"{name}.results", ())) + too_late != count:
        sys.exit(f"the windows of {contender} hold {views} of {count} views, and {too_late} were too late")


def afresh(topic: str) -> str:
    """Empties the stores, and returns a new name to run under."""
    output(*PEER, "Stores")
    output(*REDIS, "FLUSHALL")
    name = f"bench_{time.time_ns() // 1_000_000}"
    os.environ.update(NAME=name, TOPIC=topic)
    return name


def timed(command: list[str]) -> tuple[Seconds, int]:
    """Also returns its peak memory in MiB. GNU time measures that, because a child would inherit this process's peak."""
    with tempfile.NamedTemporaryFile("r") as report:
        before, started = service_seconds(), time.monotonic()
        subprocess.run(["time", "-o", report.name, "-f", "%U %S %M", *command], stdout=sys.stderr, check=True)
        wall, (user, system, peak_kib) = time.monotonic() - started, map(float, report.read().split())
    services = {service: spent - before[service] for service, spent in service_seconds().items()}
    return {"wall": wall, "worker": user + system} | services, int(peak_kib) // 1024


def run(contender: str, job: str, topic: str, count: int) -> tuple[Seconds, int]:
    name, peer_starts = afresh(topic), peer_results_ends()
    with tempfile.TemporaryDirectory() as scratch:
        command = [contender, "run", "--until-caught-up", "--config", str(HERE / f"jobs/{job}.toml")]
        if contender in PEERS:
            arguments = [contender.title(), job.replace("packed", "full"), topic, name, str(count)]
            # With RocksDB's own 512 MiB, this is the gibibyte that Tidemark stays within.
            heap = ["-Xms512m", "-Xmx512m"] if job == "spilled" else []
            command = [*PEER, *heap, f"-Djava.io.tmpdir={scratch}", *arguments]
        figures = timed(command)
    check(contender, job, name, count, peer_starts)
    return figures


def prepare() -> None:
    os.environ.setdefault("CASSANDRA_HEAP", "4g")
    output(HERE.parent / "setup", "kcat=kcat", "/usr/bin/time=time")
    output(STACK, "up", *SERVICES, "registry")
    build_peers()
    create_topic("peer.results", 4)


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("job", choices=sorted(path.stem for path in HERE.glob("jobs/*.toml")))
    options.add_argument("contenders", nargs="+")
    options.add_argument("--small", type=int, default=1_000_000)
    options.add_argument("--large", type=int, default=5_000_000)
    options.add_argument("--partitions", type=int, default=4)
    options.add_argument("--runs", type=int, default=1, help="take turns this often, and print medians")
    options.add_argument("--shape", default="", help="options for events.py, as in --shape='--skew 0 --wide'")
    args = options.parse_args()

    prepare()
    small_topic, large_topic = (backlog(count, args.partitions, args.shape.split()) for count in (args.small, args.large))
    run("flink", args.job, small_topic, args.small)  # Warms up the services.
    samples: dict[str, list[Seconds]] = {contender: [] for contender in args.contenders}
    for _ in range(args.runs):
        for contender, runs in samples.items():
            small, _ = run(contender, args.job, small_topic, args.small)
            large, peak_mib = run(contender, args.job, large_topic, args.large)
            micros = {part: (large[part] - small[part]) * 1e6 / (args.large - args.small) for part in large}
            runs.append(micros | {"peak_mib": peak_mib})
    for contender, runs in samples.items():
        middle = {part: round(statistics.median(figures[part] for figures in runs), 3) for part in runs[0]}
        speed = {"events_per_s": round(1e6 / middle.pop("wall")), "each_run": [round(1e6 / one["wall"]) for one in runs]}
        cost = {"peak_mib": middle.pop("peak_mib"), "cpu_us_per_event": middle}
        print(json.dumps({"job": args.job, "contender": contender} | speed | cost))


if __name__ == "__main__":
    main()
