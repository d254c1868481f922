"""ISR against majority, on the same nodes."""
