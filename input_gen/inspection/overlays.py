"""Finds the masks and the boxes of an example, and draws them over its image."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from input_gen.lazy import import_extra
from input_gen.specs.schema import LABELS, stored_name
from input_gen.specs.structure import Path

Example = dict[Path, Any]

_SIDES = ("ymin", "xmin", "ymax", "xmax")
_MASK_OPACITY = 0.5
_COLOURS = "tab20"
_BOX_COLOUR = "lime"
_LARGEST_SHARE = 2  # A box in shares may reach beyond its image. One in pixels goes further.


def masks_in(example: Example, image: Path, known: Collection[Path]) -> Iterator[np.ndarray]:
    """The first frames of the `known` masks, and of labels that have an id for each pixel."""
    size = np.shape(example[image])[-3:-1] if np.ndim(example[image]) > 2 else example[image].shape
    for path, value in example.items():
        if not isinstance(value, np.ndarray) or path == image or not value.size:
            continue
        ids = value[..., 0] if value.ndim > 2 and value.shape[-1] == 1 else value
        is_like_one = path[0] == LABELS and ids.shape[-2:] == size
        if ids.dtype.kind in "biu" and (is_like_one or (path in known and ids is not value)):
            yield ids.reshape(-1, *ids.shape[-2:])[0]


def boxes_in(example: Example, windows: Collection[Path]) -> Iterator[np.ndarray]:
    """`[boxes, 4]` of top, left, bottom and right. The `windows` of `keep_box` are no objects."""
    named = {stored_name(path): value for path, value in example.items() if path not in windows}
    for name, value in named.items():
        if not (isinstance(value, np.ndarray | np.number) and value.dtype.kind in "fiu"):
            continue
        if "box" in name.lower() and value.shape[-1:] == (4,) and not name.endswith(_SIDES):
            yield value.reshape(-1, 4)
        sides: list[Any] = [named.get(name.removesuffix(_SIDES[0]) + side) for side in _SIDES]
        if name.endswith(_SIDES[0]) and all(np.shape(x) == value.shape for x in sides):
            yield np.stack([np.ravel(np.asarray(x)) for x in sides], axis=1)


def draw_mask(axes: Any, ids: np.ndarray, size: tuple[int, ...]) -> None:
    """Each id has its own colour, the same in every picture. 0 is left clear."""
    colours = import_extra("matplotlib", "show").colormaps[_COLOURS]
    picture = colours(ids.astype(np.int64) % colours.N)
    picture[..., 3] = _MASK_OPACITY * (ids != 0)
    axes.imshow(picture, extent=(-0.5, size[1] - 0.5, size[0] - 0.5, -0.5), interpolation="nearest")


def draw_boxes(axes: Any, boxes: np.ndarray, size: tuple[int, ...]) -> None:
    rectangle = import_extra("matplotlib.patches", "show").Rectangle
    are_shares = np.abs(boxes).max(initial=0) <= _LARGEST_SHARE
    for top, left, bottom, right in boxes * np.tile(size, 2) if are_shares else boxes:
        if bottom > top and right > left:  # The rest is padding.
            corner = (left - 0.5, top - 0.5)
            width = right - left
            height = bottom - top
            axes.add_patch(rectangle(corner, width, height, fill=False, edgecolor=_BOX_COLOUR))
    axes.set(xlim=(-0.5, size[1] - 0.5), ylim=(size[0] - 0.5, -0.5))
