"""Tar shards in WebDataset's layout: the files of one example lie together, under one name."""
