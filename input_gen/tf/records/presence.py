"""Tells a record that lacks a key from one with an empty list, which parse alike."""

from __future__ import annotations

from collections.abc import Mapping

from google.protobuf import descriptor_pb2

from input_gen.lazy import tf


def absent_keys(
    records: tf.Tensor, lengths: Mapping[str, tf.Tensor], *, in_lists: bool
) -> dict[str, tf.Tensor]:
    """For each key, which records lack it.

    Args:
        records: Serialized `Example`s or `SequenceExample`s.
        lengths: How many values, or steps, the parser has found under each key.
        in_lists: Whether the keys are those of feature lists.
    """
    is_empty = {key: tf.equal(each, 0) for key, each in lengths.items()}
    rows = tf.where(tf.reduce_any(tf.stack(list(is_empty.values())), axis=0))
    # A record holds maps, a map holds entries, and an entry starts with its key as field 1.
    chosen = tf.concat([tf.gather(records, rows[:, 0]), [b""]], axis=0)  # The op needs one.
    maps = _field(chosen, 2 if in_lists else 1)
    entries = _field(tf.strings.reduce_join(maps, axis=1), 1)[:-1]
    starts = {key: tf.train.BytesList(value=[key.encode()]).SerializeToString() for key in lengths}
    heads = {size: tf.strings.substr(entries, 0, size) for size in set(map(len, starts.values()))}

    def lacks(key: str) -> tf.Tensor:
        has_it = tf.reduce_any(tf.equal(heads[len(starts[key])], starts[key]), axis=1)
        return tf.tensor_scatter_nd_update(tf.zeros_like(is_empty[key]), rows, ~has_it)

    return {key: lacks(key) for key in lengths}


def _field(messages: tf.Tensor, number: int) -> tf.Tensor:
    """The bytes of each occurrence of a field, along a new last axis."""
    kinds = descriptor_pb2.FieldDescriptorProto
    files = descriptor_pb2.FileDescriptorSet()
    message = files.file.add(name="input_gen.proto").message_type.add(name="Message")
    message.field.add(
        name="field", number=number, type=kinds.TYPE_BYTES, label=kinds.LABEL_REPEATED
    )
    source = b"bytes://" + files.SerializeToString()
    return tf.io.decode_proto(messages, "Message", ["field"], [tf.string], source).values[0]
