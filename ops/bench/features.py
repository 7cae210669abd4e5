#!/usr/bin/env python3
"""Times the daemon on one feature at a time, start-up included. Like compare.py, it empties the Redis of ops/stack."""

import argparse
import tempfile
from pathlib import Path

from compare import HERE, REDIS, USE_REGISTRY, afresh, backlog, encoded_backlog, output, prepare, timed

FULL = (HERE / "jobs/full.toml").read_text()
STREAM = FULL.partition("[window.")[0]
COMPUTED = """where = "bytes > 0 AND user <> 'test'"\nfields = { page = "url_path(page)", bytes = "bytes * 8" }\n"""
IN_BATCH = "fields = { ts = 'views.ts', page = 'views.page', bytes = 'views.bytes' }\n"


def window(name: str, kind: str, lateness: str = "1m") -> str:
    values = "values = { views = 'count', bytes = { sum = 'bytes' } }"
    return f"[window.{name}]\n{kind}\nkey = 'page'\nallowed_lateness = '{lateness}'\n{values}\n"


def on_disk(settings: str, stream: str = "") -> tuple[str, str]:
    tables = f"{stream}\n[window.w]\nstore = false\n{settings}\n[worker]\nstate_budget = '32MiB'"
    return "--closed --users 100000000", tables


# The generator's options or a schema, and the tables.
CASES = {
    "pv": ("", "[analyzer.a]\nkind = 'pv'\nkey = 'page'"),
    "exact quantile": ("", "[analyzer.a]\nkind = 'quantile'\nof = 'latency_ms'"),
    "change feed": ("--changes", "[series.s]\nbucket = '10s'\nitem = 'after'\nprevious = 'before'\ntime = 'ts'\nid = 'id'"),
    "hopping": ("", window("w", "hopping = { size = '5m', every = '1m' }")),
    "sliding": ("--stragglers 0", window("w", "sliding = '10s'", "0s") + "store = false"),
    "twenty windows": ("", "".join(window(f"w{size}", f"tumbling = '{size}m'") for size in range(1, 21))),
    "tumbling": ("", window("w", "tumbling = '1m'")),
    "tumbling, with a filter and two computed fields": ("", COMPUTED + window("w", "tumbling = '1m'")),
    "tumbling, on Avro": ("view.avsc", window("w", "tumbling = '1m'") + USE_REGISTRY),
    "tumbling, on Protobuf": ("view.proto", window("w", "tumbling = '1m'") + USE_REGISTRY),
    "an alert": ("", window("w", "tumbling = '1m'") + "[alert.a]\nwhen = 'views > 100 AND bytes / views > 45000'"),
    "exploded batches": ("--lists 20 --envelope", "explode = 'views'\n" + IN_BATCH + window("w", "tumbling = '1m'")),
    "lists": ("--lists 20", window("w", "tumbling = '1m'")),
    "decimal weights": ("", "[analyzer.a]\nkey = 'page'\nweight = 'latency_ms'"),
    "unusable values": ("", "[window.w]\ntumbling = '1m'\nvalues.n.sum = 'page'"),
    "dead letters": ("", "strict = true\n[window.w]\ntumbling = '1m'\nvalues.n.sum = 'page'"),
    "too late": ("--jitter 600000", window("w", "tumbling = '10s'", "0s")),
    "dedupe": ("--copies 0.05", "dedupe = '1h'\n" + window("w", "tumbling = '1m'")),
    "on disk: one distinct": on_disk("tumbling = '1d'\nvalues.v.distinct = 'user'"),
    "on disk: one quantile": on_disk("tumbling = '1d'\nvalues.v = { quantile = 'v', q = 0.9 }", "fields.v = 'ts * bytes'"),
    "on disk: published": on_disk("tumbling = '1d'\nkey = 'user'\nallowed_lateness = '30d'"),
    "on disk: sessions": on_disk("session = '1h'\nkey = 'user'"),
    "on disk: hopping": on_disk("hopping = { size = '2d', every = '1d' }\nkey = 'user'"),
    "on disk: dedupe": on_disk("tumbling = '1d'", "dedupe = '1d'"),
    "a window, then a backfill of another": ("", window("w", "tumbling = '1m'")),
    "a series, then a backfill of another": ("", "[series.w]\nbucket = '10s'\n"),
    "full, then a rebuild of Redis, then a start": ("", FULL.removeprefix(STREAM)),
}


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("binary")
    options.add_argument("--events", type=int, default=2_000_000)
    options.add_argument("--only", default="", help="the cases whose name holds this")
    args = options.parse_args()

    prepare()
    print(f"{'':24}{'seconds':>8}{'events/s':>11}{'MiB':>6}  CPU in µs an event")
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch) / "job.toml"
        for name, (shape, tables) in CASES.items():
            if args.only not in name:
                continue
            if shape.startswith("view."):
                afresh(encoded_backlog(args.binary, args.events, 4, HERE / "schemas" / shape))
            else:
                afresh(backlog(args.events, 4, shape.split()))
            config.write_text(STREAM + tables)
            for step in name.split(", then "):
                if "rebuild" in step:
                    output(*REDIS, "FLUSHALL")
                if step.startswith("a backfill"):
                    config.write_text(f"{STREAM}{tables}{tables.replace('.w]', '.added]')}backfill = 'all'")
                seconds, peak_mib = timed([args.binary, "run", "--until-caught-up", "--config", str(config)])
                wall = seconds.pop("wall")
                cpu = ", ".join(f"{part} {spent * 1e6 / args.events:.1f}" for part, spent in seconds.items())
                print(f"{step:24}{wall:8.1f}{args.events / wall:11,.0f}{peak_mib:6}  {cpu}", flush=True)


if __name__ == "__main__":
    main()
