"""Real clusters under injected faults. Nothing here is public yet."""
