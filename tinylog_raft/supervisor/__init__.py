"""Local clusters, run as child processes."""
