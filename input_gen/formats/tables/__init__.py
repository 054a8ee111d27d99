"""Tables. Only `options`, `partitions` and `files` can be imported without loading Arrow."""

import os

# Arrow's allocator hands freed memory back so soon that each window faults it in anew. It has no
# other setting for this, and reads this one, in milliseconds, when pyarrow is first imported.
os.environ.setdefault("MIMALLOC_PURGE_DELAY", "60000")
