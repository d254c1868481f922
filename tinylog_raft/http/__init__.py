"""The HTTP API, translated onto the service."""
