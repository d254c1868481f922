"""Stores each replica's log on disk, and manages the data directory that holds the logs."""
