"""The HTTP front end, which translates HTTP requests into calls on the broker."""
