"""A small blocking Kafka client, which copies records exactly. The CLI and benchmarks use it."""
