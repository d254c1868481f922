"""Measures how long writes stop when a leader fails, on tinylog and on Apache Kafka."""
