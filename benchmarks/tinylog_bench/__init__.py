"""Benchmarks, run through tinylog bench."""
