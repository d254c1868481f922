"""`tinylog bench spark`: our connector against the one that Spark has for Kafka."""
