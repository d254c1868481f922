"""Raft for the metadata: pysyncobj, behind an adapter that guards against its faults."""
