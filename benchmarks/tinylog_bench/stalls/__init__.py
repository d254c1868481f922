"""Measures how long operations on a large topic stall the producer of another topic."""
