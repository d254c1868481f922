from itertools import cycle

from hypothesis import given, settings
from hypothesis import strategies as st

from tinylog_raft.net.framing import FramedProtocol


class Collector(FramedProtocol):
    preamble = b"TLOG"
    frame_bytes_max = 100_000

    def __init__(self):
        super().__init__()
        self.frames = []
        self.is_open = True

    def on_frame(self, frame):
        self.frames.append(bytes(frame))

    def close(self):
        self.is_open = False

    def feed(self, data, reads=(1 << 20,)):
        for size in cycle(reads):
            if not data:
                return self
            buffer = self.get_buffer(-1)
            size = min(size, len(buffer), len(data))
            assert size
            buffer[:size], data = data[:size], data[size:]
            self.buffer_updated(size)
        return self


def stream(frames):
    return b"TLOG" + b"".join(len(frame).to_bytes(4) + frame for frame in frames)


def test_a_stream_may_be_split_at_any_byte():
    frames = [b"one", b"", b"three"]
    data = stream(frames)
    for cut in range(len(data)):
        assert Collector().feed(data[:cut]).feed(data[cut:]).frames == frames


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 100_000)), st.lists(st.integers(500, 70_000), min_size=1))
def test_frames_survive_the_buffer_growing_and_wrapping(sizes, reads):
    frames = [(bytes(range(n % 200, 251)) * 2000)[:size] for n, size in enumerate(sizes)]
    assert Collector().feed(memoryview(stream(frames)), reads).frames == frames


def test_nothing_is_taken_after_a_wrong_preamble_or_an_oversized_frame():
    wrong = Collector().feed(b"TLOX" + stream([b"a"])[4:])
    assert (wrong.frames, wrong.is_open) == ([], False)
    oversized = Collector().feed(stream([b"a", bytes(100_001), b"b"]))
    assert (oversized.frames, oversized.is_open) == ([b"a"], False)
