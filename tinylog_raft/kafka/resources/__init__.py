"""Message schemas that kafka-python lacks, in the JSON form from which it builds its classes."""
