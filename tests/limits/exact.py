"""Batches and requests of an exact size."""

from tests.kafka import wire


def batch_of_size(size):
    spare = len(wire.batch(bytes(size - 100))) - size
    made = wire.batch(bytes(size - 100 - spare))
    assert len(made) == size
    return made


def write_of_size(topic, size):
    """`size` does not count the length in front."""
    around = len(wire.encode(wire.produce(topic, b"")))
    return wire.produce(topic, batch_of_size(size - around))
