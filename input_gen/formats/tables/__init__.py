"""Tables. Only `options`, `partitions` and `files` can be imported without loading Arrow."""
