"""Values by the column: blocks, the varying column, collating, images and Python values."""
