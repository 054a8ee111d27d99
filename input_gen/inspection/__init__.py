"""Looks into data and pipelines: summarize, validate, show and profile."""
