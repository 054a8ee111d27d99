"""Columns and batches as tensors."""
