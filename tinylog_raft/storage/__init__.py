"""One replica on disk, and the data directory around it."""
