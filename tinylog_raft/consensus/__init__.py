"""Raft for the metadata: pysyncobj behind an adapter that makes it safe."""
