"""What `produce` and `consume` are made of: their text formats, and a small Kafka client."""
