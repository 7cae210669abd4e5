"""Builds the jobs in peers/, makes their tables, and gives the commands that run them."""

import filecmp
import os
import shutil
import sys
from string import Template

import cql
from services import HERE, JARS, QUIET, output

# Each contender's main class. In the job `packed`, only `flink-packing` packs, and the others write a row for each event.
PEERS = {"flink": "Flink", "flink-packing": "Flink", "streams": "Streams"}
STREAMS_JOBS = ("windows", "full", "indexed", "packed")
HOME = JARS / "peers"
HEAP = os.environ.get("PEER_HEAP", "3g")
JAVA = [
    os.environ.get("PEER_JAVA", "java"),
    QUIET,
    *("-XX:+UseParallelGC", "-XX:+UseTransparentHugePages", f"-Xms{HEAP}", f"-Xmx{HEAP}"),
    "-XX:+UseCompactObjectHeaders",
    f"-Dparallelism={os.environ.get('PEER_THREADS', '2')}",
    "--add-opens=java.base/java.util=ALL-UNNAMED",
    *("--enable-native-access=ALL-UNNAMED", "--sun-misc-unsafe-memory-access=allow"),
    *("-cp", f"{HOME}/classes:{HOME}/lib/*"),
]


def build() -> None:
    if not (HOME / "lib").exists() or not filecmp.cmp(HERE / "peers/pom.xml", HOME / "pom.xml", shallow=False):
        shutil.rmtree(HOME, ignore_errors=True)
        HOME.mkdir(parents=True)
        shutil.copyfile(HERE / "peers/pom.xml", HOME / "pom.xml")
        output("mvn", "-q", "-B", "validate", "dependency:copy-dependencies", "-DoutputDirectory=partial", cwd=HOME)
        (HOME / "partial").rename(HOME / "lib")
    sources, compiled = sorted(HERE.glob("peers/src/main/java/*.java")), HOME / "classes/sources.txt"
    text = "".join(source.read_text() for source in sources)
    if not compiled.exists() or compiled.read_text() != text:
        shutil.rmtree(HOME / "classes", ignore_errors=True)
        output("javac", "--release", 25, "-cp", f"{HOME}/lib/*", "-d", HOME / "classes", *sources)
        compiled.write_text(text)


def tables(is_packed: bool) -> list[str]:
    return Template((HERE / "peers/tables.cql").read_text()).substitute(item="blob" if is_packed else "text").splitlines()


def create_tables(is_packed: bool) -> None:
    cql.execute("CREATE KEYSPACE bench_peer WITH replication = {'class': 'NetworkTopologyStrategy', 'replication_factor': 1}")
    for table in tables(is_packed):
        cql.execute(table)


def warn_of_other_tables(binary: str) -> None:
    """A comparison is fair only while the peers' tables are those that this binary would make."""
    for job in ("full", "packed"):
        made = output("env", "NAME=bench_peer", "TOPIC=any", binary, "provision", "--config", HERE / f"jobs/{job}.toml")
        if any(table not in made for table in tables(job == "packed")):
            print(f"warning: for `{job}`, {binary} makes other tables than those in peers/tables.cql", file=sys.stderr)


def job_of(contender: str, job: str) -> str:
    return "full" if job == "packed" and contender != "flink-packing" else job


def command(contender: str, job: str, topic: str, name: str, count: int, scratch: str) -> list[str]:
    # With RocksDB's own 512 MiB, this is the gibibyte that Tidemark stays within.
    heap = ["-Xms512m", "-Xmx512m"] if job == "spilled" else []
    return [*JAVA, *heap, f"-Djava.io.tmpdir={scratch}", PEERS[contender], job_of(contender, job), topic, name, str(count)]
