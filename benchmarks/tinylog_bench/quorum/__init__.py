"""Compares the isr and majority commit modes on the same nodes."""
