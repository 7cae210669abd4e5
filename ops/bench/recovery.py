#!/usr/bin/env python3
"""Fills the job `spilled` with open keys, kills its worker, and times a successor that has an empty scratch folder."""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

from backlogs import backlog
from services import HERE, afresh, output, prepare, timed


def lines(binary: str, config: Path, kind: str) -> list[dict[str, int]]:
    status = map(json.loads, output(binary, "status", "--config", config).splitlines())
    return [line for line in status if line["kind"] == kind]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("binary")
    options.add_argument("--events", type=int, default=36_000_000)
    args = options.parse_args()

    prepare()
    afresh(backlog(args.events, 4, ["--closed", "--users", "100000000"]))
    # With this delay, no window is due.
    job = (HERE / "jobs/spilled.toml").read_text().replace('"5s"', '"30d"')
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        config = Path(folder) / "job.toml"
        config.write_text(f"{job}scratch = '{folder}/first'")
        command = [args.binary, "run", "--config", str(config)]
        with subprocess.Popen(command) as worker:
            while worker.poll() is None:
                time.sleep(2)
                behind = lines(args.binary, config, "partition") + (state := lines(args.binary, config, "publisher"))
                if state and all(line["lag"] == 0 for line in behind):
                    worker.kill()
        config.write_text(f"{job}scratch = '{folder}/second'")
        seconds, peak_mib = timed([*command, "--until-caught-up"])
        loaded = lines(args.binary, config, "publisher")
    print(json.dumps({"before": state[0], "after": loaded[0], "seconds": seconds, "peak_mib": peak_mib}))


if __name__ == "__main__":
    main()
