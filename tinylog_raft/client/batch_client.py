"""`BatchClient`, for code in this project that encodes and decodes batches by itself."""

from tinylog_raft.client.api import Api
from tinylog_raft.client.asynchronous import AsyncClient
from tinylog_raft.client.kafka.transactions import TransactionalProducer


class BatchClient(AsyncClient):
    """An `AsyncClient` that also gives access to raw batches. It is not public."""

    @property
    def api(self) -> Api:
        return self._api

    def producer(self, transactional_id: str, timeout_s: float) -> TransactionalProducer:
        """Make a transactional producer. This call blocks, and so do the producer's."""
        return TransactionalProducer(transactional_id, self._cluster, timeout_s)

    async def append_batch(self, topic: str, partition: int, batch: bytearray) -> int:
        """Append a batch exactly once, and return the offset of its first record."""
        return await self._writer.send(topic, partition, batch, None)
