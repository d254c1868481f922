"""Kafka's error codes and message layouts, which the server and its clients share."""
