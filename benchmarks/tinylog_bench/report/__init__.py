"""Results as files: JSON, CSV, plots and one page."""
