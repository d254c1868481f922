"""Writes results as JSON, CSV, plots and one HTML page."""
