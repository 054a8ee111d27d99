"""The stages that a batch flows through, a file for each."""
