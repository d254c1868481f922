"""Takes and restores backups of a running cluster, as a client."""
