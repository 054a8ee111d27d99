"""Files wherever they lie: on a disk or in a store."""
