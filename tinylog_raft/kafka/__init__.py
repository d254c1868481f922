"""The Kafka front end, which translates Kafka's requests into calls on the broker."""
