"""The transaction coordinator's state machine. docs/transactions.md gives its rules."""
