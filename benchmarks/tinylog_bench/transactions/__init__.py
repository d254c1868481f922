"""Transactions a second and commit latency, beside Apache Kafka."""
