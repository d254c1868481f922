"""The clients of a cluster. The package root exports those that are public."""
