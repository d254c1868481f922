"""What a front end gives the core with each batch, and how it hears the outcome."""

from tinylog_raft.errors import TinylogError, UnknownOutcomeError
from tinylog_raft.protocol.transactions import Producer, Sender

ACKS_ALL = -1


class AppendRequest:
    """One batch's request, from its arrival to its answer. Each front end has a subclass.

    The core calls exactly one of `on_written` and `on_refused`, once. It may do so in the middle
    of a commit, so they must not call the core.
    """

    __slots__ = ("acks", "index", "log_start", "timeout_s", "topic")

    gap_is_fatal = False  # True if the producer gives up for good when it is told of a gap.

    def __init__(self, topic: str, index: int, acks: int, timeout_s: float) -> None:
        self.topic = topic
        self.index = index
        self.acks = acks  # As in Kafka: 0, 1 or ACKS_ALL.
        self.timeout_s = timeout_s
        self.log_start = -1  # The core sets it, if this node leads the partition.

    def on_written(self, outcome: int | UnknownOutcomeError) -> None:
        """The batch is in the log. This is its first offset, or why it may never be committed."""
        raise NotImplementedError

    def on_refused(self, error: TinylogError) -> None:
        """This request wrote nothing."""
        raise NotImplementedError

    def on_append_time(self, timestamp: int) -> None:
        """If this batch is written, the leader gives it this timestamp, unless that is -1."""

    def sender(self, producer: Producer) -> Sender | None:
        """Who sent this producer's batch, if the request has a transactional id."""
        return None

    def on_held(self, size: int) -> None:
        """The core keeps a copy of the batch while it asks the transaction coordinator."""

    def choose_error(self, error: TinylogError) -> TinylogError:
        """Sees each refusal as soon as it is decided, and may replace it.

        `on_refused` can come later, when batches that arrived after this one have been handled.
        """
        return error
