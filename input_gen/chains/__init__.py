"""Where a generator's transforms run: as sources around its own. `chain.py` has the overview."""
