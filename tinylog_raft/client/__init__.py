"""Talking to a cluster from outside. The package root exports what is public."""
