"""TFRecord files: finding, counting, reading, parsing and writing them."""
