"""`--tf1`: gives a whole process the top level and the behaviour of TensorFlow 1.15."""

from . import arguments, images, keras_modules, mirroring, old_python, top_level, variable_names


def enable() -> None:
    top_level.install()
    keras_modules.prepare()
    arguments.restore()
    images.restore()
    mirroring.restore()
    variable_names.restore()
    old_python.restore()
