"""What the layouts of Produce and Fetch share. They are read with `struct`, to copy nothing."""

import struct

INT16 = struct.Struct(">h")
INT32 = struct.Struct(">i")
UINT32 = struct.Struct(">I")  # For a count, so that a negative one is simply too large.


class MalformedRequestError(Exception):
    """The request does not follow the protocol, so its connection is closed."""


def read_topic(frame: memoryview, at: int) -> tuple[bytes, str, int]:
    """A topic's header as it came, its name, and its partition count.

    The header is the name's length, the name and the count. A response repeats it unchanged.
    """
    (length,) = INT16.unpack_from(frame, at)
    if length < 0:
        raise MalformedRequestError("a topic has no name")
    (count,) = UINT32.unpack_from(frame, at + 2 + length)
    header = bytes(frame[at : at + 6 + length])
    return header, header[2:-4].decode(errors="replace"), count
