"""Trains a tokenizer, and then a language model: python tokenized_language_model.py TEXT DIR

Each line of TEXT is a document, of any length. It needs `tokenizers<1`, as 1.0 has no trainers.
"""

import pathlib
import sys
from typing import Any

import tensorflow as tf
import tokenizers

import input_gen as ig

WORDS, LENGTH = 500, 64
text, model_dir = sys.argv[1], pathlib.Path(sys.argv[2])
if not (saved := model_dir / "tokenizer.json").exists():  # A resumed run needs the same one.
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train([text], WORDS, show_progress=False, special_tokens=["<end>"])
    model_dir.mkdir(parents=True, exist_ok=True)
    trained.save(str(saved))
tokenizer = tokenizers.Tokenizer.from_file(str(saved))


def tokenize(features: Any, labels: Any) -> Any:
    tokens = tokenizer.encode(features["text"].decode()).ids
    return {"tokens": [0, *tokens]}, {"next": [*tokens, 0]}


class LanguageModel(ig.Model):
    def network(self) -> Any:
        keys, layers = ("tokens", "tokens_segment_ids", "tokens_positions"), tf.keras.layers
        tokens, segments, positions = inputs = [layers.Input([None], dtype="int64") for _ in keys]
        x = layers.Embedding(WORDS, 32)(tokens) + layers.Embedding(LENGTH, 32)(positions)
        is_same_text = tf.equal(segments[:, :, None], segments[:, None, :])
        x += layers.MultiHeadAttention(1, 16)(x, x, None, is_same_text, use_causal_mask=True)
        return tf.keras.Model(dict(zip(keys, inputs, strict=True)), layers.Dense(WORDS)(x))

    def loss(self, outputs: Any, labels: Any) -> Any:
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels["next"], outputs)
        is_real = tf.cast(labels["next_segment_ids"] > 0, tf.float32)
        return tf.reduce_sum(losses * is_real, axis=1) / tf.reduce_sum(is_real, axis=1)


data = ig.TableInputGenerator(
    text, format="text", transforms=[ig.PyMap(tokenize)], batching=ig.Pack(LENGTH, split=True)
)
model = LanguageModel(learning_rate=0.01)
print(ig.train_eval(model, data, data, model_dir=model_dir, max_steps=100))
ig.export(model, data, model_dir=model_dir, export_dir=model_dir / "export")
