"""The adapter to TensorFlow: `tf.data`, and the graph's own reader and parser."""
