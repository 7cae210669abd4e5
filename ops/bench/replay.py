#!/usr/bin/env python3
"""Times `tidemark replay` for every kind of window and aggregate, on some events and on ten times as many."""

import argparse
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
KINDS = {
    "tumbling": "tumbling = '10s'",
    "hopping": "hopping = { size = '10s', every = '5s' }",
    "sliding": "sliding = '5s'",
    "session": "session = '2s'",
}
VALUES = {
    "count, sum": "n = 'count'\nsum.sum = 'bytes'",
    "decimal sum": "sum.sum = 'latency_ms'",
    "min, max, mean": "min.min = 'bytes'\nmax.max = 'bytes'\nmean.mean = 'latency_ms'",
    "distinct": "v.distinct = 'user'",
    "distinct sketch": "v = { distinct = 'user', sketch = 0.02 }",
    "top": "v = { top = 'referrer', k = 3 }",
    "weighted top": "v = { top = 'referrer', weight = 'latency_ms', k = 3 }",
    "sum": "v.sum = 'bytes'",
    "sum where": "v = { sum = 'bytes', where = 'status >= 500' }",
    "sum, formula": "sum.sum = 'bytes'\nv.formula = 'sum / 7'",
    "first": "v.first = 'latency_ms'",
    "last text": "v.last = 'user'",
    "stddev": "v.stddev = 'latency_ms'",
    "quantile": "v = { quantile = 'latency_ms', q = 0.95 }",
    "quantile sketch": "v = { quantile = 'latency_ms', q = 0.95, sketch = 0.01 }",
}
ALL_EXACT = "\n".join(["n = 'count'", "max.max = 'bytes'", "users.distinct = 'user'", VALUES["quantile"]])
BY_PAGE = "key = 'page'\nallowed_lateness = '10s'"
USUAL = "--rate 1000 --pages 1000"
# The generator's options, the window, and its values.
HARD = {
    "one hot key, sliding": ("--rate 1000 --stragglers 0", "sliding = '1m'", ALL_EXACT),
    "a hop of 1/300": ("--rate 1000 --pages 100", "key = 'page'\nhopping = { size = '30s', every = '100ms' }", ALL_EXACT),
    "a session for each event": ("--users 999999999", "key = 'user'\nsession = '1h'", VALUES["count, sum"]),
    "a quantile corrected often": ("--rate 100000 --stragglers 0.002", "tumbling = '10s'", "v = { quantile = 'bytes', q = 0.9 }"),
    "tumbling 1m": ("", "key = 'page'\ntumbling = '1m'\nallowed_lateness = '1m'", VALUES["count, sum"]),
    "tumbling 10s": ("", "key = 'page'\ntumbling = '10s'\nallowed_lateness = '1m'", VALUES["count, sum"]),
    "tumbling 10s, filled": ("", "key = 'page'\ntumbling = '10s'\nallowed_lateness = '1m'\nfill = '1m'", VALUES["count, sum"]),
    "tumbling month": ("", "key = 'page'\ntumbling = 'month'\ntime_zone = 'Europe/Berlin'", VALUES["count, sum"]),
    "30 panes of 10s": (
        "",
        "key = 'page'\nhopping = { size = '5m', every = '10s' }\nallowed_lateness = '1m'",
        VALUES["count, sum"],
    ),
}


def sample(folder: Path, count: int, shape: str) -> Path:
    path = folder / f"{count}{shape.replace(' ', '')}.jsonl"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        events = subprocess.run([str(HERE / "events.py"), str(count), *shape.split()], check=True, capture_output=True)
        path.write_bytes(b"".join(line.partition(b"\t")[2] for line in events.stdout.splitlines(keepends=True)))
    return path


def seconds(binary: str, config: Path, events: Path, runs: int) -> float:
    def once() -> float:
        began = time.monotonic()
        command = [binary, "replay", str(events), "--config", str(config)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"TIDEMARK_LOG": "error"})
        return time.monotonic() - began

    return sorted(once() for _ in range(runs))[runs // 2]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("binary")
    options.add_argument("--events", type=int, default=1_000_000, help="the larger size")
    options.add_argument("--runs", type=int, default=3)
    options.add_argument("--only", default="", help="the cases whose name matches this pattern")
    options.add_argument("--folder", type=Path, help="keep the generated events here")
    args = options.parse_args()

    grid = {f"{kind}: {name}": (USUAL, f"{KINDS[kind]}\n{BY_PAGE}", VALUES[name]) for kind in KINDS for name in VALUES}
    print(f"{'':32}{'events/s':>12}{'10x costs':>11}")
    with tempfile.TemporaryDirectory() as scratch:
        folder, config = args.folder or Path(scratch), Path(scratch) / "job.toml"
        for name, (shape, window, values) in (grid | HARD).items():
            if not re.search(args.only, name):
                continue
            stream = "[stream.s]\ntopics = 't'\ntime = 'ts'\nwatermark_delay = '5s'"
            config.write_text(f"name = 'bench'\n{stream}\n[window.w]\n{window}\n[window.w.values]\n{values}")
            files = [sample(folder, count, shape) for count in (args.events // 10, args.events)]
            small, large = (seconds(args.binary, config, events, args.runs) for events in files)
            print(f"{name:32}{args.events / large:12,.0f}{large / small:10.1f}x", flush=True)


if __name__ == "__main__":
    main()
