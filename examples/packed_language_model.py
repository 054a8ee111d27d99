"""Predicts the next byte of each line of a text: python packed_language_model.py TEXT DIR"""

import sys
from typing import Any

import tensorflow as tf

import input_gen as ig


def as_bytes(features: Any, labels: Any) -> Any:
    tokens = tf.cast(tf.io.decode_raw(features["text"], tf.uint8), tf.int32)
    following = tf.pad(tokens, [[0, 1]], constant_values=256)  # 256 ends a line.
    return {"tokens": tf.pad(tokens, [[1, 0]])}, {"next": following}


class LanguageModel(ig.Model):
    def network(self) -> Any:
        keys, layers = ("tokens", "tokens_segment_ids", "tokens_positions"), tf.keras.layers
        tokens, segments, positions = inputs = [layers.Input([None], dtype="int32") for _ in keys]
        x = layers.Embedding(256, 32)(tokens) + layers.Embedding(192, 32)(positions)
        is_same_line = tf.equal(segments[:, :, None], segments[:, None, :])
        x += layers.MultiHeadAttention(1, 16)(x, x, None, is_same_line, use_causal_mask=True)
        return tf.keras.Model(dict(zip(keys, inputs, strict=True)), layers.Dense(257)(x))

    def loss(self, outputs: Any, labels: Any) -> Any:
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels["next"], outputs)
        is_real = tf.cast(labels["next_segment_ids"] > 0, tf.float32)
        return tf.reduce_sum(losses * is_real, axis=1) / tf.reduce_sum(is_real, axis=1)


options: Any = {"transforms": [ig.Map(as_bytes)], "batching": ig.Pack(192), "batch_size": 8}
data = ig.TableInputGenerator(sys.argv[1], format="text", **options)
model, model_dir = LanguageModel(learning_rate=0.01), sys.argv[2]
print(ig.train_eval(model, data, data, model_dir=model_dir, max_steps=150))
ig.export(model, data, model_dir=model_dir, export_dir=f"{model_dir}/export")
