"""Measures a process that copies a socket to a file, which is the least that a replica costs."""

import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from random import randbytes

_CHUNK_BYTES = 256 << 10


def copies_cpu_s(directory: Path, copies: int, size: int) -> float:
    """Send `size` bytes to each receiver over loopback TCP, and return the receivers' CPU time."""
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        senders, receivers = [], []
        for number in range(copies):
            senders.append(socket.create_connection(listener.getsockname()))
            with listener.accept()[0] as source:
                command = [sys.executable, "-P", "-m", __name__, str(directory / f"copy{number}")]
                receiver = subprocess.Popen(
                    command, stdin=source.fileno(), stdout=subprocess.PIPE, process_group=0
                )
            receivers.append(stack.enter_context(receiver))
            stack.enter_context(senders[-1])
        chunk = randbytes(_CHUNK_BYTES)
        for start in range(0, size, _CHUNK_BYTES):
            for sender in senders:
                sender.sendall(chunk[: size - start])
        for sender in senders:
            sender.close()
        return sum(float(receiver.communicate()[0]) for receiver in receivers)


def _receive(path: Path) -> None:
    buffer = memoryview(bytearray(1 << 20))
    with socket.socket(fileno=0) as source, path.open("wb", buffering=0) as file:
        before_s = time.process_time()
        while size := source.recv_into(buffer):
            file.write(buffer[:size])
        print(time.process_time() - before_s)
    path.unlink()


if __name__ == "__main__":
    _receive(Path(sys.argv[1]))
