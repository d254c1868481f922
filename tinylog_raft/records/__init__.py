"""The record format: Kafka's RecordBatch v2, on the wire and on disk."""
