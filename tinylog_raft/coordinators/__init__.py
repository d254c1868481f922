"""State machines that are stored in internal topics, and the runtime that drives them."""
