"""The connections between nodes, and their handshake."""
