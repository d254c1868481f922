"""The Kafka protocol, translated onto the service."""
