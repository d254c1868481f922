"""The text formats of `produce` and `consume`."""
