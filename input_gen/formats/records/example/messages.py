"""`SequenceExample` as a class of protobuf's, which TensorFlow need not be loaded for."""

import functools
from collections.abc import Sequence
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from input_gen.errors import Mismatch
from input_gen.formats.records.tfrecord.files import DAMAGE_MARK, DAMAGED

ANOTHER_PROTO = (
    "It seems to be another protocol buffer. Read such records whole, with data_format='record', "
    "and parse them in preprocess_fn."
)

_SCHEMA = """
name: "example.proto"  syntax: "proto3"
message_type { name: "BytesList"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type { name: "FloatList"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT } }
message_type { name: "Int64List"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
message_type { name: "Feature"  oneof_decl { name: "kind" }
  field { name: "bytes_list" number: 1 type_name: ".BytesList" oneof_index: 0 }
  field { name: "float_list" number: 2 type_name: ".FloatList" oneof_index: 0 }
  field { name: "int64_list" number: 3 type_name: ".Int64List" oneof_index: 0 } }
message_type { name: "FeatureList"
  field { name: "feature" number: 1 label: LABEL_REPEATED type_name: ".Feature" } }
message_type { name: "Features"
  field { name: "feature" number: 1 label: LABEL_REPEATED type_name: ".Features.FeatureEntry" }
  nested_type { name: "FeatureEntry"  options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type_name: ".Feature" } } }
message_type { name: "FeatureLists"
  field { name: "feature_list" number: 1 label: LABEL_REPEATED
    type_name: ".FeatureLists.FeatureListEntry" }
  nested_type { name: "FeatureListEntry"  options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type_name: ".FeatureList" } } }
message_type { name: "SequenceExample"
  field { name: "context" number: 1 type_name: ".Features" }
  field { name: "feature_lists" number: 2 type_name: ".FeatureLists" } }
"""


@functools.cache
def sequence_example() -> Any:
    """The class. An `Example` has the very bytes of one that has only a context."""
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("SequenceExample"))


def parse_proto(record: bytes) -> Any:
    """Any record as a `SequenceExample`, or `Mismatch`."""
    try:
        example = sequence_example().FromString(record)
    except (DecodeError, UnicodeDecodeError):
        raise unreadable(record) from None
    if not (example.context.feature or example.feature_lists.feature_list):
        size = example.ByteSize()
        example.DiscardUnknownFields()
        if example.ByteSize() < size:
            raise unreadable(record, is_foreign=True)
    return example


def unreadable(record: bytes, *, is_foreign: bool = False) -> Mismatch:
    if record == DAMAGE_MARK:
        return Mismatch("damaged", "", DAMAGED)
    problem = "this is not a tf.Example or tf.SequenceExample."
    return Mismatch("damaged", "", f"{problem} {ANOTHER_PROTO}" if is_foreign else problem)


def values_of(feature: Any) -> Sequence[Any]:
    kind = feature.WhichOneof("kind")
    if kind:
        return getattr(feature, kind).value
    return ()
