"""The jobs behind `tinylog pipeline`. Nothing here is public."""
