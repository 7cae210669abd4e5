"""Just enough of Cassandra's native protocol to change the schema, because a driver's JVM takes seconds to start."""

import os
import socket
import struct

VERSION = 4
ERROR, STARTUP, QUERY = 0, 1, 7
# The version, flags, stream, opcode and length of the body.
HEADER = struct.Struct(">BBhBI")
CONSISTENCY_ONE_AND_NO_FLAGS = b"\0\1\0"


def execute(statement: str) -> bytes:
    """Returns the answer as it came."""
    options = b"\0\1" + b"\0\x0bCQL_VERSION" + b"\0\x053.0.0"
    query = len(text := statement.encode()).to_bytes(4) + text + CONSISTENCY_ONE_AND_NO_FLAGS
    with socket.create_connection(("127.0.0.1", int(os.environ.get("CASSANDRA_PORT", "9042"))), timeout=120) as node:
        answers = node.makefile("rb")
        for opcode, body in ((STARTUP, options), (QUERY, query)):
            node.sendall(HEADER.pack(VERSION, 0, 0, opcode, len(body)) + body)
            *_, outcome, length = HEADER.unpack(answers.read(HEADER.size))
            answer = answers.read(length)
            if outcome == ERROR:
                raise RuntimeError(f"Cassandra refused {statement}: {answer!r}")
    return answer
