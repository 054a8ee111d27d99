"""The payload: `Example` and `SequenceExample`, parsed, explained and written."""
