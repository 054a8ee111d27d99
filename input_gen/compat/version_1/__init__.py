"""`--tf1`: gives a whole process the top level and the behaviour of TensorFlow 1.15."""

import collections
import collections.abc

from . import arguments, images, keras_modules, top_level, variable_names


def enable() -> None:
    top_level.install()
    keras_modules.prepare()
    arguments.restore()
    images.restore()
    variable_names.restore()
    for name in collections.abc.__all__:
        vars(collections).setdefault(name, getattr(collections.abc, name))  # Python 3.9 had them.
