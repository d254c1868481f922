"""Compares our Spark connector with the one that Spark has for Kafka."""
