"""Consumer groups. Their members and offsets are stored in one internal topic."""
