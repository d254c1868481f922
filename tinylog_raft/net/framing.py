"""Length-prefixed frames, read into one buffer and handed on without a copy."""

import asyncio
import operator
import struct
from collections.abc import Callable
from typing import cast

_LENGTH = struct.Struct(">I").unpack_from
FIRST_BUFFER_BYTES = 16 << 10
_KEPT_BUFFER_BYTES = 4 << 20


class FramedProtocol(asyncio.BufferedProtocol):
    """Cuts a connection's bytes into frames, and passes each to `on_frame`.

    A frame is a writable view of the read buffer, so it is valid only during that call.
    """

    frame_bytes_max = 100 << 20
    preamble = b""

    def __init__(self) -> None:
        self.transport: asyncio.Transport
        self.is_open = False
        self.is_paused = False
        self._buffer = memoryview(bytearray(FIRST_BUFFER_BYTES))
        self._start = self._end = 0
        self._unseen_preamble = self.preamble
        self._oversize = 0  # The size of a partly read frame that does not fit in the buffer.
        # This wraps the handling of one read's frames. A subclass replaces it with the host's
        # `step`.
        self.step: Callable[[Callable[[], None]], None] = operator.call

    @property
    def is_mid_frame(self) -> bool:
        return self._start < self._end

    def on_frame(self, frame: memoryview) -> None:
        raise NotImplementedError

    def after_frames(self) -> None:
        """Called once all the frames of one read have been handled."""

    def on_partial_frame(self, size: int) -> None:
        """Called when the start of a frame that is larger than the buffer has been read."""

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
        """Free the unused part of the buffer. Do not call this during `on_frame`."""
        held = self._buffer[self._start : self._end]
        size = max(2 * len(held), FIRST_BUFFER_BYTES)
        if size < len(self._buffer):
            self._buffer = memoryview(bytearray(size))
            self._buffer[: len(held)] = held
            self._start, self._end = 0, len(held)

    def get_buffer(self, sizehint: int) -> memoryview:
        if not self._end:
            return self._buffer
        size, held = len(self._buffer), self._end - self._start
        if size - self._end < size // 4:
            # The buffer grows only as bytes arrive, since a length prefix may be false.
            larger = memoryview(bytearray(2 * size)) if held > size // 2 else self._buffer
            larger[:held] = self._buffer[self._start : self._end]
            self._buffer, self._start, self._end = larger, 0, held
        return self._buffer[self._end :]

    def buffer_updated(self, nbytes: int) -> None:
        self._end += nbytes
        if self._unseen_preamble:
            if self._end < len(self.preamble):
                return
            if self._buffer[: len(self.preamble)] != self.preamble:
                self.on_garbage("an unknown protocol")
            self._start, self._unseen_preamble = len(self.preamble), b""
        self.step(self._take_frames)
        if self._oversize:
            size, self._oversize = self._oversize, 0
            if self.is_open:
                self.on_partial_frame(size)
        if self._start == self._end or not self.is_open:
            self._start = self._end = 0
            if len(self._buffer) > _KEPT_BUFFER_BYTES:
                self._buffer = memoryview(bytearray(_KEPT_BUFFER_BYTES))
        self.after_frames()

    def _take_frames(self) -> None:
        buffer, at, end = self._buffer, self._start, self._end
        while end - at >= 4 and self.is_open and not self.is_paused:
            (size,) = _LENGTH(buffer, at)
            start = at + 4
            if size > self.frame_bytes_max:
                self.on_garbage(f"a frame of {size} bytes; the limit is {self.frame_bytes_max}")
            elif start + size <= end:
                at = start + size
                self.on_frame(buffer[start:at])
            else:
                if size > len(buffer):
                    self._oversize = size
                break
        self._start = at
