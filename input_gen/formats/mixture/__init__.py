"""Weighted sampling over other generators."""
