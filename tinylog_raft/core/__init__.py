"""One node with no socket, clock or thread. The broker and the simulator both host it."""
