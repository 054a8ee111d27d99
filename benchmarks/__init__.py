"""`make bench`: input-gen beside the pipelines that an expert would write."""
