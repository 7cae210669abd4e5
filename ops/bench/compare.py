#!/usr/bin/env python3
"""Runs one job through each contender on the same backlog and services, and prints a JSON line for each.

A contender is `flink`, `flink-packing`, `streams` or the path of a tidemark binary. Each runs on a small and on a large
topic, and the figures are the difference, so that neither start-up nor a JVM's warm-up counts. It needs a JDK 25,
installs what else is missing, starts ops/stack, and empties that stack's Redis.
"""

import argparse
import json
import sys
import tempfile

import peer
from backlogs import SCHEMAS, backlog, create_topic, encoded_backlog
from checks import PEER_RESULT_PARTITIONS, PEER_RESULTS, check, next_peer_results
from peer import PEERS
from services import HERE, SERVICES, Seconds, afresh, medians, micros_an_event, prepare, timed

# A JVM's start-up alone varies by about this much.
MIN_SECONDS = 2


def run(contender: str, job: str, topic: str, count: int) -> tuple[Seconds, int]:
    name, peer_results = afresh(topic), next_peer_results()
    with tempfile.TemporaryDirectory() as scratch:
        command = [contender, "run", "--until-caught-up", "--config", str(HERE / f"jobs/{job}.toml")]
        if contender in PEERS:
            peer.create_tables(is_packed=peer.job_of(contender, job) == "packed")
            command = peer.command(contender, job, topic, name, count, scratch)
        figures = timed(command)
    check(contender, job, name, count, peer_results)
    return figures


def report(job: str, samples: dict[str, list[Seconds]]) -> None:
    first_peer = next((contender for contender in samples if contender in PEERS), None)
    for contender, runs in samples.items():
        own = medians(runs)
        line = {
            "job": job,
            "contender": contender,
            "events_per_s": round(1e6 / own["wall"]),
            "each_run": [round(1e6 / one["wall"]) for one in runs],
            "peak_mib": own["peak_mib"],
            "cpu_us_per_event": {part: round(own[part], 3) for part in ("worker", *SERVICES)},
            "deferred_share_of_time": round(own["deferred"] / own["wall"], 3),
        }
        if first_peer and contender not in PEERS:
            other = medians(samples[first_peer])
            speed, worker_cpu = other["wall"] / own["wall"], own["worker"] / other["worker"]
            line["ratio"] = {"to": first_peer, "speed": round(speed, 2), "worker_cpu": round(worker_cpu, 3)}
        print(json.dumps(line))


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
    binaries = [contender for contender in args.contenders if contender not in PEERS]
    if args.job in SCHEMAS and not binaries:
        options.error(f"`{args.job}` needs a tidemark binary among the contenders, to encode the events")
    if "streams" in args.contenders and args.job not in peer.STREAMS_JOBS:
        options.error(f"`streams` runs only {', '.join(peer.STREAMS_JOBS)}")

    def topic_of(count: int) -> str:
        if args.job in SCHEMAS:
            return encoded_backlog(binaries[0], count, args.partitions, args.shape.split(), SCHEMAS[args.job])
        return backlog(count, args.partitions, args.shape.split())

    prepare()
    create_topic(PEER_RESULTS, PEER_RESULT_PARTITIONS)
    if len(binaries) < len(args.contenders):
        peer.build()
        for binary in binaries:
            peer.warn_of_other_tables(binary)
    small_topic, large_topic = topic_of(args.small), topic_of(args.large)
    run(args.contenders[0], args.job, small_topic, args.small)  # Warms up the services.
    samples: dict[str, list[Seconds]] = {contender: [] for contender in args.contenders}
    for _ in range(args.runs):
        for contender, runs in samples.items():
            small, _ = run(contender, args.job, small_topic, args.small)
            large, peak_mib = run(contender, args.job, large_topic, args.large)
            if (further := large["wall"] - small["wall"]) < MIN_SECONDS:
                print(f"warning: the runs of {contender} differ by only {further:.1f} s; raise --large", file=sys.stderr)
            runs.append(micros_an_event(small, large, args.large - args.small) | {"peak_mib": peak_mib})
    report(args.job, samples)


if __name__ == "__main__":
    main()
