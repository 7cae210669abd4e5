"""Produces the records of a job, given as JSON on standard input, with Confluent's own serializers.

A job has `brokers`, `registry`, `topic`, a `value` schema, perhaps a `key` schema, and `records`.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from decimal import Decimal
from importlib import resources
from pathlib import Path
from typing import Any

from confluent_kafka import Producer
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.schema_registry.serde import SchemaId
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, json_format, message_factory
from google.protobuf.message import Message
from grpc_tools import protoc

type Json = dict[str, Any]
type Serializer = Callable[[Any, SerializationContext], bytes]


def id_in_header(payload: bytes, context: SerializationContext, schema_id: SchemaId) -> bytes:
    """Confluent's own variant writes a GUID, which this registry does not have."""
    context.headers.append((f"__{context.field.value}_schema_id", schema_id.id_to_bytes()))
    return payload


def message_class(files: dict[str, str], name: str) -> type[Message]:
    with tempfile.TemporaryDirectory() as folder:
        for file, text in files.items():
            Path(folder, file).write_text(text)
        includes = [f"-I{folder}", f"-I{resources.files('grpc_tools') / '_proto'}"]
        if protoc.main(["protoc", *includes, "--include_imports", f"-o{folder}/all", *files]):
            sys.exit("the schema does not compile")
        described = descriptor_pb2.FileDescriptorSet.FromString(Path(folder, "all").read_bytes())
    pool = next(iter(message_factory.GetMessages(described.file).values())).DESCRIPTOR.file.pool
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def serializer(registry: SchemaRegistryClient, schema: Json) -> Serializer:
    # A subject has one format, so a topic that mixes them needs several.
    suffix = schema.get("subject")
    settings: Json = {"subject.name.strategy": lambda context, _: f"{context.topic}-{suffix or context.field.value}"}
    if schema.get("header"):
        settings["schema.id.serializer"] = id_in_header
    if "proto" in schema:
        message = message_class(schema["proto"], schema["message"])
        serialize = ProtobufSerializer(message, registry, settings)
        return lambda value, context: serialize(json_format.ParseDict(value, message()), context)
    if "json" in schema:
        return JSONSerializer(json.dumps(schema["json"]), registry, conf=settings)
    references: list[SchemaReference] = []
    for referred in schema.get("references", []):
        # Each refers to the one before it.
        subject = f"{job['topic']}/{referred['name']}"
        registry.register_schema(subject, Schema(json.dumps(referred), "AVRO", references))
        references = [SchemaReference(referred["name"], subject, 1)]
    return AvroSerializer(registry, Schema(json.dumps(schema["avro"]), "AVRO", references), conf=settings)


job = json.load(sys.stdin, object_hook=lambda members: Decimal(members["$decimal"]) if "$decimal" in members else members)
client = SchemaRegistryClient({"url": job["registry"]})
serializers = {part: serializer(client, job[part]) for part in ("key", "value") if job.get(part)}
producer = Producer({"bootstrap.servers": job["brokers"], "enable.idempotence": True})
for record in job["records"]:
    headers: list[tuple[str, bytes]] = []
    parts = {
        part: serialize(record[part], SerializationContext(job["topic"], MessageField(part), headers))
        for part, serialize in serializers.items()
    }
    producer.produce(job["topic"], partition=record.get("partition", 0), headers=headers, **parts)
sys.exit(producer.flush(60))
