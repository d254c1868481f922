"""tinylog beside Apache Kafka and NATS JetStream."""
