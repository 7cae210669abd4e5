"""Fills topics with the events of events.py. A topic's name says what it holds, so each is filled only once."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from urllib.request import Request, urlopen

from services import HERE, JARS, KCAT, QUIET, output

REGISTRY = f"http://127.0.0.1:{os.environ.get('REGISTRY_PORT', '8081')}/apis/ccompat/v6"
USE_REGISTRY = f"[registry]\nurl = '{REGISTRY}'\n"
SCHEMAS = {"avro": HERE / "schemas/view.avsc", "protobuf": HERE / "schemas/view.proto"}


def topic_name(*words: object) -> str:
    return "-".join(["views", *(str(word).strip("-") for word in words)])


def create_topic(topic: str, partitions: int) -> bool:
    """Returns whether the topic is new."""
    if f'topic "{topic}"' in output(*KCAT, "-L"):
        return False
    tool = ("java", QUIET, "-cp", f"{JARS}/kafka/lib/*", "org.apache.kafka.tools.TopicCommand")
    output(*tool, "--bootstrap-server", KCAT[-1], "--create", "--topic", topic, "--partitions", partitions)
    return True


def backlog(count: int, partitions: int, shape: list[str]) -> str:
    topic = topic_name(count, partitions, *shape)
    if create_topic(topic, partitions):
        with subprocess.Popen([str(HERE / "events.py"), str(count), *shape], stdout=subprocess.PIPE) as events:
            produce = [*KCAT, "-P", "-t", topic, "-K", "\t", "-z", "lz4", "-X", "linger.ms=200"]
            subprocess.run(produce, stdin=events.stdout, check=True)
    return topic


def encoded_backlog(binary: str, count: int, partitions: int, shape: list[str], schema: Path) -> str:
    """The usual events, which `tidemark feed` encodes by a schema that is registered for the topic."""
    topic = topic_name(count, partitions, *shape, schema.suffix[1:])
    definition = {"schema": schema.read_text(), "schemaType": "AVRO" if schema.suffix == ".avsc" else "PROTOBUF"}
    headers = {"content-type": "application/vnd.schemaregistry.v1+json"}
    urlopen(Request(f"{REGISTRY}/subjects/{topic}-value/versions", json.dumps(definition).encode(), headers)).close()
    if create_topic(topic, partitions):
        with tempfile.NamedTemporaryFile("w") as config:
            config.write(f"name = 'feed'\nkafka.brokers = '{KCAT[-1]}'\n{USE_REGISTRY}[stream.s]\ntopics = '{topic}'")
            config.flush()
            script = '"${@:2}" | cut -f2 | "$0" feed - --key user --config "$1"'
            output("bash", "-o", "pipefail", "-c", script, binary, config.name, HERE / "events.py", count, *shape)
    return topic
