"""Backups of a running cluster, taken and restored as a client."""
