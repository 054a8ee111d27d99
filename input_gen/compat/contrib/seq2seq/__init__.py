"""`tf.contrib.seq2seq`. Programs subclass its parts, so private attributes keep their names."""
