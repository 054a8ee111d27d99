"""From stored rows to a batch's arrays, with a few calls for any number of columns."""
