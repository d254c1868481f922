"""Consumer groups. They are a client of the logs: all they know is in one internal topic."""
