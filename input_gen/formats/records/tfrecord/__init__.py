"""The container: TFRecord files, read, indexed and written."""
