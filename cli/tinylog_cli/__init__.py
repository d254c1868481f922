"""The tinylog command."""
