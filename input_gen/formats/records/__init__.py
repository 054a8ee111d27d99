"""TFRecord files of Examples and SequenceExamples."""
