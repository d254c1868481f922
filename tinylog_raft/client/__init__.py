"""Talking to a cluster from outside. Nothing here is public yet."""
