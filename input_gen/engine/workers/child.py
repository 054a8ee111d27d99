"""A worker process. It runs as a script, because importing `input_gen` would load TensorFlow."""

import contextlib
import fcntl
import importlib.util
import mmap
import os
import pathlib
import signal
import socket
import sys
import time
from typing import Any


def main() -> None:
    del sys.path[0]  # This folder, whose modules must not hide the user's.
    connection, memory, lifeline = descriptors = list(map(int, sys.argv[1:]))
    for each in descriptors:
        os.set_inheritable(each, False)
    _end_with_the_trainer(lifeline)
    # A scheduler signals every process of a job, and the trainer needs input until it has saved.
    signal.signal(signal.SIGTERM, lambda *_: None)
    _import_input_gen_lazily()
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(socket.socket(fileno=connection), memory)


def _end_with_the_trainer(lifeline: int) -> None:
    """Has the kernel kill this process and its own children when the pipe's other end closes.

    That needs no Python, so it also ends code that is stuck with the GIL. Elsewhere than on Linux,
    a worker ends when it next finds its socket closed.
    """
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _import_input_gen_lazily() -> None:
    """The package runs its `__init__` only once the user's code asks it for a name."""
    folder = str(pathlib.Path(os.path.abspath(__file__)).parents[2])
    spec = importlib.util.spec_from_file_location("input_gen", os.path.join(folder, "__init__.py"))
    assert spec
    package = sys.modules["input_gen"] = importlib.util.module_from_spec(spec)

    def import_all(name: str) -> Any:
        if name.startswith("__") or name in os.listdir(folder):
            raise AttributeError(name)
        del package.__getattr__
        spec.loader.exec_module(package)  # type: ignore[union-attr]
        vars(package).update(light)
        return getattr(package, name)

    from input_gen.engine.workers import stand_ins

    light = {"InputGenerator": stand_ins.InputGenerator, "register": stand_ins.register}
    vars(package).update(light, __getattr__=import_all)


def _serve(connection: socket.socket, memory: int) -> None:
    import cloudpickle  # noqa: F401  (It must not count among the modules that come later.)

    from input_gen.engine.buffers import reuse_freed_buffers
    from input_gen.engine.workers.channel import Channel
    from input_gen.engine.workers.streams import open_streams
    from input_gen.engine.workers.work import Failure

    reuse_freed_buffers()
    channel = Channel(connection, memory)
    loaded: dict[int, Any] = {}
    first_modules = set(sys.modules)
    while True:
        (finished, number, surroundings, request), descriptors = channel.receive()
        for each in finished:  # Copies and streams have numbers from one series.
            loaded.pop(each, None)
            open_streams.pop(each, None)
        try:
            if descriptors:
                modules, *others = surroundings
                modules.take_effect(first_modules)
                loaded[number] = _load(descriptors[0], *others)
            channel.send((loaded[number](request), time.process_time()))
        except Exception as error:  # The code does not load, or its results cannot be sent.
            channel.send((Failure.of(error), time.process_time()))


def _load(memory: int, path: list[str], folder: str, variables: dict[str, str], config: str) -> Any:
    from input_gen.engine.workers.channel import load

    sys.path[:] = path
    os.chdir(folder)
    os.environ.update(variables)
    # All workers share the pages of the code's arrays, until one of them writes there.
    with open(memory, "rb") as file:
        work = load(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    gin = sys.modules.get("gin")
    if gin:  # An installed package may have configurable functions.
        gin.clear_config()
        gin.parse_config(config, skip_unknown=True)
    return work


if __name__ == "__main__":
    main()
