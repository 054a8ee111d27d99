"""Gin presets, which `--gin_file` finds by name."""
