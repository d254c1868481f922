"""Length-prefixed frames, read into one buffer and handed on without a copy."""

import asyncio
import struct
from typing import cast

_LENGTH = struct.Struct(">I").unpack_from
FIRST_BUFFER_BYTES = 16 << 10
_KEPT_BUFFER_BYTES = 4 << 20


class FramedProtocol(asyncio.BufferedProtocol):
    """A frame's view is writable, and valid only during `on_frame`."""

    frame_bytes_max = 100 << 20
    preamble = b""

    def __init__(self) -> None:
        self.transport: asyncio.Transport
        self.is_open = False
        self.is_paused = False
        self._buffer = memoryview(bytearray(FIRST_BUFFER_BYTES))
        self._start = self._end = 0
        self._unseen_preamble = self.preamble

    @property
    def is_mid_frame(self) -> bool:
        return self._start < self._end

    def on_frame(self, frame: memoryview) -> None:
        raise NotImplementedError

    def after_frames(self) -> None:
        """All that one read brought has been handled."""

    def on_partial_frame(self, size: int) -> None:
        """A frame has begun that is larger than the buffer."""

    def on_garbage(self, what: str) -> None:
        self.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.is_open = True

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_open = False

    def close(self) -> None:
        self.is_open = False
        self.transport.close()

    def pause(self) -> None:
        if self.is_open and not self.is_paused:
            self.is_paused = True
            self.transport.pause_reading()

    def resume(self) -> None:
        if self.is_open and self.is_paused:
            self.is_paused = False
            self.transport.resume_reading()
            asyncio.get_running_loop().call_soon(self.buffer_updated, 0)

    def shrink_buffer(self) -> None:
        """Not during `on_frame`."""
        held = self._buffer[self._start : self._end]
        size = max(2 * len(held), FIRST_BUFFER_BYTES)
        if size < len(self._buffer):
            self._buffer = memoryview(bytearray(size))
            self._buffer[: len(held)] = held
            self._start, self._end = 0, len(held)

    def get_buffer(self, sizehint: int) -> memoryview:
        size, held = len(self._buffer), self._end - self._start
        if size - self._end < size // 4:
            # It grows as bytes arrive, never on the word of a length prefix.
            larger = memoryview(bytearray(2 * size)) if held > size // 2 else self._buffer
            larger[:held] = self._buffer[self._start : self._end]
            self._buffer, self._start, self._end = larger, 0, held
        return self._buffer[self._end :]

    def buffer_updated(self, nbytes: int) -> None:
        self._end += nbytes
        buffer, at, end = self._buffer, self._start, self._end
        if self._unseen_preamble:
            if end < len(self.preamble):
                return
            if buffer[: len(self.preamble)] != self.preamble:
                self.on_garbage("an unknown protocol")
            at, self._unseen_preamble = len(self.preamble), b""
        while end - at >= 4 and self.is_open and not self.is_paused:
            (size,) = _LENGTH(buffer, at)
            if size > self.frame_bytes_max:
                self.on_garbage(f"a frame of {size} bytes; the limit is {self.frame_bytes_max}")
            elif at + 4 + size <= end:
                at += 4 + size
                self.on_frame(buffer[at - size : at])
            else:
                if size > len(buffer):
                    self.on_partial_frame(size)
                break
        if at < end and self.is_open:
            self._start = at
        else:
            self._start = self._end = 0
            if len(buffer) > _KEPT_BUFFER_BYTES:
                self._buffer = memoryview(bytearray(_KEPT_BUFFER_BYTES))
        self.after_frames()
