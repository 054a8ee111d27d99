"""The stages in which transforms run."""
