#!/usr/bin/env python3
"""Writes page views as `user<TAB>json` lines, in arrival order. They end a minute ago, so that their windows are due."""

import argparse
import itertools
import random
import sys
import time
from collections import deque
from datetime import UTC, datetime

DAY_MS = 86_400_000
REFERRERS = ["direct", "search", "newsletter", "social", "partner", "ads"]
AGENTS = ["Firefox/133 (X11; Linux)", "Chrome/131 (Windows NT 10.0)", "Safari/18 (iPhone)", "Chrome/131 (Android 15)"]
# What a tracking library adds and no job reads.
CONTEXT = (
    '"context":{"screen":{"width":1920,"height":1080,"density":1.5},"locale":"en-GB","campaign":{"source":"mail",'
    '"medium":"weekly","terms":["spring","sale"]},"flags":[true,false,null],"library":{"name":"track","version":"4.2"}},'
    + "".join(f'"property_{number}":"value {number}",' for number in range(12))
)


def parse_options() -> argparse.Namespace:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("count", type=int)
    options.add_argument("--seed", type=int, default=1)
    options.add_argument("--rate", type=int, default=10_000, help="events in a second of event time")
    options.add_argument("--pages", type=int, default=10_000)
    options.add_argument("--users", type=int, default=1_000_000)
    options.add_argument("--skew", type=float, default=1.0, help="Zipf exponent of the pages; 0 is uniform")
    options.add_argument("--stragglers", type=float, default=0.001, help="the share that is up to 40 seconds behind")
    options.add_argument("--jitter", type=float, default=200, help="how far behind the others are on average, in ms")
    options.add_argument("--rfc3339", action="store_true", help="times as text")
    options.add_argument("--wide", action="store_true", help="700 bytes an event, with nested fields")
    options.add_argument("--changes", action="store_true", help="a change feed, in which every other item is moved")
    options.add_argument("--lists", type=int, default=1, help="events in a record")
    options.add_argument("--envelope", action="store_true", help="each list is a field of an object")
    options.add_argument("--copies", type=float, default=0, help="the share that is sent again; no record has a key")
    options.add_argument("--closed", action="store_true", help="all are in one past day, which the last thousand close")
    return options.parse_args()


def main() -> None:
    args = parse_options()
    draw = random.Random(args.seed)
    weights = list(itertools.accumulate(rank**-args.skew for rank in range(1, args.pages + 1)))
    start_ms = int(time.time() * 1000) - 60_000 - args.count * 1000 // args.rate
    if args.closed:
        start_ms = (start_ms // DAY_MS - 5) * DAY_MS + 60_000
    context, before = CONTEXT if args.wide else "", "null"
    gathered: list[str] = []
    recent: deque[str] = deque(maxlen=1000)
    for number, page in enumerate(draw.choices(range(args.pages), cum_weights=weights, k=args.count)):
        delay_ms = draw.uniform(0, 40_000) if draw.random() < args.stragglers else draw.expovariate(1) * args.jitter
        millis = start_ms + number * 1000 // args.rate - int(delay_ms)
        millis += 3 * DAY_MS if args.closed and number >= args.count - 1000 else 0
        stamp = f'"{datetime.fromtimestamp(millis / 1000, UTC):%FT%T}.{millis % 1000:03}Z"' if args.rfc3339 else millis
        user = f"u{draw.randrange(args.users)}"
        event = (
            f'{{"id":"{draw.getrandbits(128):032x}","ts":{stamp},{context}"page":"/products/{page}",'
            f'"user":"{user}","referrer":"{draw.choice(REFERRERS)}","agent":"{draw.choice(AGENTS)}",'
            f'"status":{500 if draw.random() < 0.02 else 200},"bytes":{draw.randrange(200, 90_000)},'
            f'"latency_ms":{draw.lognormvariate(3.5, 0.8):.1f}}}'
        )
        if args.changes:
            event, before = f'{{"ts":{stamp},"before":{before},"after":{event}}}', "null" if number % 2 else event
        if args.lists > 1:
            gathered.append(event)
            if len(gathered) < args.lists and number + 1 < args.count:
                continue
            event, gathered = f"[{','.join(gathered)}]", []
            event = f'{{"host":"web-{number % 9}","views":{event}}}' if args.envelope else event
        if args.copies:
            recent.append(event)
            user, event = "", f"{event}\n\t{recent[0]}" if draw.random() < args.copies else event
        sys.stdout.write(f"{user}\t{event}\n")


if __name__ == "__main__":
    main()
