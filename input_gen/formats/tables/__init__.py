"""Tables. Only `options`, `partitions`, `logged` and `files` import without loading Arrow."""
