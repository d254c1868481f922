"""Small helpers that know nothing about logs or clusters."""
