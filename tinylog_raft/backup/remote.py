"""The cluster that a backup is taken from, or restored into."""

from tinylog_raft.backup.files import Batch
from tinylog_raft.client.admin import AdminClient
from tinylog_raft.client.api import ALL_RECORDS, Api, Page
from tinylog_raft.client.transport import Transport
from tinylog_raft.records.runs import batches_in
from tinylog_raft.records.validate import check_frame

CALLS_AT_ONCE = 8


class Remote:
    """Reads a cluster's records in the form that a backup stores."""

    def __init__(self, admin: AdminClient) -> None:
        self.admin = admin
        self.api = Api(Transport(admin))

    async def aclose(self) -> None:
        await self.api.aclose()

    async def read(self, topic: str, partition: int, offset: int) -> tuple[Page, list[Batch]]:
        """Fetch a page. Also return those of its batches that hold records, each checked."""
        page = await self.api.fetch(topic, partition, offset, ALL_RECORDS)
        return page, [
            (check_frame(batch), bytes(batch))
            for header, batch in batches_in(page.batches)
            if header.record_count
        ]
