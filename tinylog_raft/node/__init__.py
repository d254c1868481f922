"""A node as a process: its configuration, its port and its start and stop."""
