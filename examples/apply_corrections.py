"""Applies the corrections on a late topic to a table in SQLite, and stops at the topic's end.

    python3 apply_corrections.py BROKERS TOPIC DATABASE

The topic of results has the same records and the on-time ones too, so this program can keep a whole copy from that.
"""

import json
import sqlite3
import sys

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

TABLES = """
CREATE TABLE IF NOT EXISTS results (name, key, start, end, revision, figures, PRIMARY KEY (name, key, start, end));
CREATE TABLE IF NOT EXISTS offsets (topic, part, next, PRIMARY KEY (topic, part));
"""
# A record holds whole values, so the highest revision wins, and reading one twice does no harm.
APPLY = """
INSERT INTO results VALUES (?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET revision = excluded.revision, figures = excluded.figures WHERE excluded.revision > revision
"""


def apply(database: sqlite3.Connection, record: dict) -> None:
    # Too-late events share the topic. They have no revision, because they change no result.
    if "revision" not in record:
        return
    # A retracted window stays as a row with no figures, so that no older record can bring it back.
    figures = None if record["kind"] == "retraction" else json.dumps(record["values"])
    window = (record["window"], json.dumps(record["key"]), record["start"], record["end"])
    if database.execute(APPLY, (*window, record["revision"], figures)).rowcount:
        print(*window[:3], figures)


def main(brokers: str, topic: str, path: str) -> None:
    database = sqlite3.connect(path)
    database.executescript(TABLES)
    settings = {"bootstrap.servers": brokers, "group.id": "apply-corrections", "enable.auto.commit": False}
    # Without read_committed, a consumer also sees what a worker wrote just before it crashed.
    consumer = Consumer(settings | {"isolation.level": "read_committed", "enable.partition.eof": True})
    found = consumer.list_topics(topic, timeout=10).topics[topic]
    if found.error:
        raise KafkaException(found.error)
    unfinished = set(found.partitions)
    offsets = dict(database.execute("SELECT part, next FROM offsets WHERE topic = ?", (topic,)))
    consumer.assign([TopicPartition(topic, part, offsets.get(part, OFFSET_BEGINNING)) for part in unfinished])
    while unfinished:
        message = consumer.poll()
        if message.error() and message.error().code() == KafkaError._PARTITION_EOF:
            unfinished.discard(message.partition())
        elif message.error():
            raise KafkaException(message.error())
        else:
            with database:
                apply(database, json.loads(message.value()))
                place = (topic, message.partition(), message.offset() + 1)
                database.execute("REPLACE INTO offsets VALUES (?, ?, ?)", place)
    consumer.close()


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
