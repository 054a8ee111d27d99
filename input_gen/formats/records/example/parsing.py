"""`Parsing`: how the records of a TFDS dataset differ from others."""

from collections.abc import Callable
from typing import Any, NamedTuple

from input_gen.specs.schema import Columns, Specs


class Parsing(NamedTuple):
    """What both parsers are told beside the specs.

    Attributes:
        convert_images: Whether images may lose channels or depth to meet their specs.
        foreign: The features that have an encoding of TFDS's own.
        decode_foreign: From a tensor of records to the columns of those.
    """

    convert_images: bool = False
    foreign: Specs = {}
    decode_foreign: Callable[[Any], Columns] = lambda _: {}


AS_USUAL = Parsing()
