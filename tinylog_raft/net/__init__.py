"""Connection plumbing that every protocol shares: framing, memory, and time on the event loop."""
