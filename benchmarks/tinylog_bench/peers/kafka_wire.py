"""The three Kafka requests that the measures need, on a blocking socket."""

import socket
import struct
from collections.abc import Iterator, Mapping

from tinylog_bench.peers.system import TIMEOUT_S
from tinylog_bench.topics import BenchError
from tinylog_raft.errors import UnavailableError
from tinylog_raft.protocol.api_keys import ApiKey
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.fields import NULL_STRING, array, string
from tinylog_raft.util.address import split_address

_ACKS_ALL = -1
_FETCH_WAIT_MS = 500
_RESPONSE_BYTES_MAX = 50 << 20
# These say that nothing was written, because the cluster is not ready or has too few replicas.
_NOT_YET = {
    Code.UNKNOWN_TOPIC_OR_PARTITION,
    Code.LEADER_NOT_AVAILABLE,
    Code.NOT_LEADER_OR_FOLLOWER,
    Code.COORDINATOR_LOAD_IN_PROGRESS,
    Code.COORDINATOR_NOT_AVAILABLE,
    Code.NOT_COORDINATOR,
    Code.NOT_ENOUGH_REPLICAS,
}


class Connection:
    """Sends pipelined requests about one topic, and never copies a batch.

    It unpacks each response at fixed positions, which costs less than a `Reply` that reads field by
    field. The client shares the machine with the servers that it measures.
    """

    def __init__(self, address: str, topic: str) -> None:
        self._socket = socket.create_connection(split_address(address), TIMEOUT_S)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # An array of one topic opens the variable part of each request and response.
        self._topic = array([string(topic)])
        self._buffer = memoryview(bytearray(1 << 16))

    def close(self) -> None:
        self._socket.close()

    def new_producer(self) -> tuple[int, int]:
        """Return a new producer's id and epoch."""
        self._send(ApiKey.INIT_PRODUCER_ID, 1, [NULL_STRING + struct.pack(">i", -1)])
        _, error, producer_id, epoch = struct.unpack_from(">ihqh", self._receive())
        _check(error, "InitProducerId")
        return producer_id, epoch

    def send_batches(self, batches: Mapping[int, bytearray]) -> None:
        head = NULL_STRING + struct.pack(">hi", _ACKS_ALL, int(TIMEOUT_S * 1000)) + self._topic
        parts: list[bytes | bytearray] = [head + struct.pack(">i", len(batches))]
        for partition, batch in batches.items():
            parts += struct.pack(">ii", partition, len(batch)), batch
        self._send(ApiKey.PRODUCE, 7, parts)

    def await_acknowledgement(self) -> None:
        response = self._receive()
        at = len(self._topic)
        for _, error in (
            struct.unpack_from(">ih", response, at + 4 + 30 * index)
            for index in range(int.from_bytes(response[at : at + 4]))
        ):
            _check(error, "Produce")

    def fetch(
        self, offsets: Mapping[int, int], partition_bytes: int
    ) -> Iterator[tuple[int, int, memoryview]]:
        """Yield each partition, its high watermark and its batches.

        The batches are valid only until the next request.
        """
        request = struct.pack(">iiiib", -1, _FETCH_WAIT_MS, 1, _RESPONSE_BYTES_MAX, 0)
        request += self._topic + struct.pack(">i", len(offsets))
        for partition, offset in offsets.items():
            request += struct.pack(">iqqi", partition, offset, -1, partition_bytes)
        self._send(ApiKey.FETCH, 6, [request])
        response = self._receive()
        at = 4 + len(self._topic) + 4
        for _ in offsets:
            partition, error, end, _, _, _, size = struct.unpack_from(">ihqqqii", response, at)
            _check(error, "Fetch")
            at += 38
            yield partition, end, response[at : at + max(size, 0)]
            at += max(size, 0)

    def _send(self, api_key: ApiKey, version: int, parts: list[bytes | bytearray]) -> None:
        size = 10 + sum(map(len, parts))
        header = struct.pack(">ihhih", size, api_key, version, 0, 0)
        left = [memoryview(part) for part in (header, *parts)]
        while left:
            sent = self._socket.sendmsg(left)
            while left and sent >= len(left[0]):
                sent -= len(left.pop(0))
            if left:
                left[0] = left[0][sent:]

    def _receive(self) -> memoryview:
        size = int.from_bytes(self._read(4))
        return self._read(size)[4:]  # Responses come in order, so the correlation id is not needed.

    def _read(self, size: int) -> memoryview:
        if size > len(self._buffer):
            self._buffer = memoryview(bytearray(2 * size))
        filled = 0
        while filled < size:
            if not (received := self._socket.recv_into(self._buffer[filled:size])):
                raise BenchError("a node closed its connection")
            filled += received
        return self._buffer[:size]


def _check(error: int, request: str) -> None:
    if error:
        kind = UnavailableError if error in _NOT_YET else BenchError
        raise kind(f"{request} was answered with Kafka error {error}")
