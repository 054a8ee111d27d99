"""Image files in a folder for each class."""

import os
from typing import Any

import numpy as np

from input_gen.binding import binding_of
from input_gen.engine.source import Origin, Source
from input_gen.errors import SpecError, unknown
from input_gen.formats.arrays.source import ArraySource
from input_gen.formats.files.digests import files_content, files_digest
from input_gen.formats.files.stored_files import StoredFile
from input_gen.formats.images.folders import (
    IMAGE,
    ImageFiles,
    as_encoded_image,
    find_images,
    require_whole_depth,
)
from input_gen.generator import BuiltInGenerator
from input_gen.io.fingerprints import of_values
from input_gen.io.storage import PathLike, as_path
from input_gen.modes import PREDICT
from input_gen.registry import register
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.schema import FEATURES, Schema

_STORED = Schema(
    {"image": IMAGE, "path": FeatureSpec((), dtypes.string)},
    {"label": FeatureSpec((), dtypes.int64)},
)
_KEYS = ("image", "label", "path")


@register("image_folder")
class ImageFolderInputGenerator(BuiltInGenerator):
    """Reads image files from a folder that has one subfolder for each class.

    Each example has the features `image` and `path`, and the label `label`. The label is the index
    of the image's subfolder, with the subfolders sorted by name. Without specs, images are decoded
    as RGB at their stored sizes.

    Args:
        folder: The folder that holds the class subfolders. Images may be at any depth in those.
        **options: See `InputGenerator`.
    """

    def __init__(self, folder: PathLike, **options: Any) -> None:
        super().__init__(**options)
        self.folder = os.fspath(folder)
        self._listed: set[str] = set()  # So that it warns only once.

    def make_source(self, mode: str) -> Source:
        folder = as_path(self.folder, binding_of(self).folder)
        is_new = folder not in self._listed
        classes, files = find_images(folder, warn=is_new, needs_classes=mode != PREDICT)
        self._listed.add(folder)
        schema = self._schema(mode, lambda: _STORED)
        if schema.labels is None and mode != PREDICT and self.label_keys is None:
            schema = Schema(schema.features, _STORED.labels)
        schema = schema.map(_as_stored)
        if not classes and any(spec.name == "label" for spec in schema.specs.values()):
            raise SpecError(f"{folder} has no subfolders, so its images have no 'label'.")

        stored = [
            StoredFile(os.path.join(folder, x.path), x.size, x.modified, inode=x.inode)
            for x in files
        ]
        images = ImageFiles(stored)

        def column(rows: np.ndarray, spec: FeatureSpec) -> list[Any]:
            own = [files[row] for row in rows.tolist()]
            if spec.name == "image":
                return [require_whole_depth(data, spec) for data in images.read(rows)]
            if spec.name not in _KEYS:
                return [None] * len(own)
            if spec.dtype != dtypes.string:
                return [file.label for file in own]
            if spec.name == "path":
                return [os.fsencode(file.path) for file in own]
            return [os.fsencode(classes[file.label]) for file in own]

        def take(rows: np.ndarray) -> dict[str, list[Any]]:
            return {key: column(rows, spec) for key, spec in schema.specs.items()}

        facts = [(os.fsencode(file.path), file.size) for file in files]
        return ArraySource(
            take,
            len(files),
            schema,
            mode,
            origin=Origin(files_digest(stored), needs_python="its files are read in Python"),
            class_names={"label": classes} if classes else {},
            place=lambda row: os.path.join(folder, files[row].path),
            fingerprint=lambda: of_values(facts),
            content=lambda: files_content(stored),
        )


def _as_stored(key: str, spec: FeatureSpec) -> FeatureSpec:
    if key == spec.name == FEATURES:
        spec = spec.replace(name="image")
    if spec.name not in _KEYS and spec.default is None:
        raise SpecError(f"An image folder: {unknown('key', spec.name, _KEYS)}")
    if spec.name == "image":
        return as_encoded_image(spec)
    return spec
