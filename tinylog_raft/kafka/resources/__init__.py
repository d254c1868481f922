"""The messages and versions that kafka-python lacks, as schemas from which it builds classes."""
