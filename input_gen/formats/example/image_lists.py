"""Finds the faults in stored lists of encoded images, which the graph decodes."""

from collections.abc import Sequence

import numpy as np

from input_gen.base.errors import Mismatch
from input_gen.columns.codec import check_image
from input_gen.columns.varying import Varying
from input_gen.engine.faults import Refuse
from input_gen.engine.stacks import Stack
from input_gen.formats.example.lists import Lists, can_be_empty, no_values
from input_gen.specs.feature_spec import FeatureSpec, takes_default
from input_gen.specs.values import check_limits


def check_images(
    lists: Lists, sizes: Lists | None, refuse: Refuse, *, spec: FeatureSpec, convert: bool
) -> Stack:
    """Takes the place of `ListDecoder.decode`, and gives no values."""
    found = {}
    for item in range(len(lists.counts)):
        try:
            check_list(lists.strings(item), spec, convert=convert)
        except Mismatch as fault:
            found[item] = fault
    is_bad = np.zeros(len(lists.counts), bool)
    is_bad[list(found)] = True
    refuse(is_bad, lambda item, own: Mismatch(found[item].kind, str(own.name), found[item].problem))
    return Stack(Varying(np.zeros(0), np.zeros((len(is_bad), 1), np.int64)), is_bad)


def check_list(images: Sequence[bytes], spec: FeatureSpec, *, convert: bool) -> None:
    """Raises `Mismatch`, unless these are the images of an example, or of one step."""
    if not images and not can_be_empty(spec):
        if not takes_default(spec):
            raise no_values(spec)
        return
    wanted = spec.shape[0] if len(spec.shape) == 4 else 1
    if wanted is None:
        check_limits((len(images),), (spec.max_shape or ())[spec.is_sequence :], spec)
    elif wanted != len(images):
        problem = f"has {len(images)} images, but its spec has shape {spec.shape}."
        remedy = "A list of images has a count axis first."
        raise Mismatch("shape", str(spec.name), f"{problem} {remedy}")
    for image in images:
        check_image(image, spec, convert=convert)
