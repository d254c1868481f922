"""Runs local clusters as child processes."""
