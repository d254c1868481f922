"""How records get from a leader to its followers, and when they are committed."""
