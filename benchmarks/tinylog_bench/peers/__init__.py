"""Compares tinylog with Apache Kafka and NATS JetStream."""
