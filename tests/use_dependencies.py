"""Makes the node at an address use the dependencies that producing and consuming leave out."""

import gzip
import sys
from urllib.request import Request, urlopen

from confluent_kafka import Consumer

from tinylog_raft import Client
from tinylog_raft.coordinators.groups import patterns

address = sys.argv[1]
with Client(address) as client:
    assert client.append("floors", b"one").offset == 0
zipped = gzip.compress(b"two"), {"Content-Encoding": "gzip"}
urlopen(Request(f"http://{address}/v1/topics/floors/records", *zipped))
assert b"tinylog_ready 1.0" in urlopen(f"http://{address}/metrics").read()
settings = {"group.id": "g", "auto.offset.reset": "earliest"}
consumer = Consumer(settings | {"bootstrap.servers": address})
consumer.subscribe(["floors"])
assert [message.value() for message in consumer.consume(2, 60)] == [b"one", b"two"]
consumer.close()

patterns.check("flo+rs")
