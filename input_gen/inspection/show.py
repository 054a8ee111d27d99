"""Shows what a model really gets: a table of examples, or a grid of their images."""

import io
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from input_gen.binding import with_transforms
from input_gen.engine.columns.unbatching import examples_in
from input_gen.engine.last_batch import MASK
from input_gen.errors import SpecError, whole_number
from input_gen.generator import InputGenerator
from input_gen.inspection.batches import looking_at
from input_gen.inspection.distributions import draw_distributions
from input_gen.inspection.overlays import Example, boxes_in, draw_boxes, draw_mask, masks_in
from input_gen.io.storage import PathLike, as_path, replacing
from input_gen.lazy import import_extra
from input_gen.modes import as_mode
from input_gen.opening import open_input
from input_gen.specs.feature_spec import is_mask
from input_gen.specs.schema import FEATURES, LABELS, beside, flatten_pair, stored_name
from input_gen.specs.structure import Path
from input_gen.specs.values import as_pair
from input_gen.transforms.options import TransformOptions

_MOST_IMAGES = 400
_MOST_COLUMNS = 8
_INCHES = 1.3
_LEAST_IMAGE_SIDE = 8


def as_dataframe(generator: InputGenerator, mode: str = "eval", n: int = 10) -> Any:
    """Returns the first `n` examples, after preprocessing, as a pandas DataFrame.

    It needs pandas, which the extra `show` installs.
    """
    pandas = import_extra("pandas", "show")
    return pandas.DataFrame([as_row(example) for example in first_examples(generator, mode, n)])


def show(
    generator: InputGenerator,
    mode: str = "train",
    n: int = 24,
    *,
    path: PathLike | None = None,
    against: PathLike | None = None,
) -> Any:
    """Draws a grid of images after preprocessing, each with its label, masks and boxes.

    It needs the extra `show`. For data without images, use `as_dataframe`.

    Args:
        generator: The input to draw.
        mode: The mode in which to read the data. `"train"` shows the effect of augmentation.
        n: How many images to draw, or how many columns with `against`. The limit is 400.
        path: If given, the figure is also saved there as a PNG file.
        against: A model folder. If given, the figure shows drift instead of images: for the columns
            that changed most, it plots the distribution in this input beside that in the model's
            latest training data.

    Returns:
        The matplotlib figure.
    """
    if n > _MOST_IMAGES:
        raise ValueError(f"show draws at most {_MOST_IMAGES} images, not {n}.")
    if against is None:
        figure = _draw_images(generator, mode, n)
    else:
        figure = draw_distributions(generator, as_mode(mode), n, as_path(against))
    if path is not None:
        figure.savefig(picture := io.BytesIO(), format="png", dpi=100)
        with replacing(path) as file:
            file.write(picture.getvalue())
    return figure


def _draw_images(generator: InputGenerator, mode: str, n: int) -> Any:
    examples = first_examples(generator, mode, n)
    source = open_input(with_transforms(generator, TransformOptions()), as_mode(mode)).source
    specs = {source.schema.paths[key]: spec for key, spec in source.schema.specs.items()}
    masks = [path for path, spec in specs.items() if is_mask(spec)]
    windows = [beside(path, "box") for path, spec in specs.items() if spec.keep_box]
    key = image_key({path: value for path, value in examples[0].items() if path not in masks})
    if key is None:
        raise SpecError("No feature looks like an image. as_dataframe shows other data as a table.")
    stored = {path: str(spec.name) for path, spec in specs.items()}
    class_names = {
        p: source.class_names.get(stored.get(p, stored_name(p)), ()) for p in examples[0]
    }

    columns = min(len(examples), _MOST_COLUMNS)
    rows = math.ceil(len(examples) / columns)
    figure = import_extra("matplotlib.figure", "show").Figure(
        figsize=(columns * _INCHES, rows * _INCHES * 1.15 + 0.35), layout="constrained"
    )
    images = [_first_frame(example[key]) for example in examples]
    low = min(image.min() for image in images)
    high = max(image.max() for image in images)
    for number, (example, image) in enumerate(zip(examples, images, strict=True), 1):
        axes = figure.add_subplot(rows, columns, number)
        pixels = (image - low) / ((high - low) or 1)  # Any normalization is undone for the eye.
        axes.imshow(pixels, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        for ids in masks_in(example, key, masks):
            draw_mask(axes, ids, image.shape[:2])
        for boxes in boxes_in(example, windows):
            draw_boxes(axes, boxes, image.shape[:2])
        axes.set_title(_caption(example, class_names), fontsize=9, parse_math=False)
        axes.set_axis_off()
    sample = examples[0][key]
    title = (
        f"{stored_name(key)}: {sample.dtype} {sample.shape}, from {low:.3g} to {high:.3g} ({mode})"
    )
    figure.suptitle(title, fontsize=10, parse_math=False)
    return figure


def first_examples(generator: InputGenerator, mode: str, n: int) -> list[Example]:
    batches = (flatten_pair(*as_pair(x)) for x in looking_at(generator, mode))
    rows = (row for batch in batches for row in examples_in(batch))
    real = (row for row in rows if row.pop((FEATURES, MASK), 1))
    examples = list(itertools.islice(real, whole_number("n", n, least=1)))
    if not examples:
        raise ValueError("The input gives no batch. With remainder='drop', lower its batch_size.")
    return examples


def as_row(example: Example) -> dict[str, Any]:
    """An example by key. A label that has a feature's name gets `labels/` before it."""
    features = {stored_name(path) for path in example if path[0] == FEATURES}
    return {
        "/".join(path)
        if path[0] == LABELS and stored_name(path) in features
        else stored_name(path): (
            value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
        )
        for path, value in example.items()
    }


def image_key(example: Example) -> Path | None:
    """The first feature that can be drawn: an image, or a sequence of them."""
    for path, value in example.items():
        shape = np.shape(value) if np.ndim(value) != 2 else (*np.shape(value), 1)
        is_pixels = (
            len(shape) >= 3 and shape[-1] in (1, 3, 4) and min(shape[-3:-1]) >= _LEAST_IMAGE_SIDE
        )
        if path[0] == FEATURES and is_pixels and value.size and value.dtype != object:
            return path
    return None


def _first_frame(value: np.ndarray) -> np.ndarray:
    frame = value.reshape(-1, *value.shape[-3:])[0] if value.ndim > 2 else value
    return np.nan_to_num(frame.astype(np.float32))


def _caption(example: Example, class_names: Mapping[Path, Sequence[str]]) -> str:
    words = []
    for path, value in example.items():
        names = class_names[path]
        if np.size(value) == 1 and (path[0] == LABELS or names):
            item = np.ravel(value)[0]
            is_class = isinstance(item, np.integer) and 0 <= item < len(names)
            words.append(
                names[item]
                if is_class
                else item.decode(errors="replace")
                if isinstance(item, bytes)
                else f"{item:.4g}"
            )
    return "".join(filter(str.isprintable, ", ".join(words)))[:20]
