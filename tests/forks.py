"""Python processes that start at once, as forks of a server that has imported TensorFlow.

They share a hash seed, and skip the imports and the interpreter's shutdown. So tests of those, and
one process in each test of reproducibility, use a new interpreter.
"""

import atexit
import gc
import multiprocessing
import os
import runpy
import sys

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(["input_gen.cli.main", "input_gen_models"])


class Fork:
    """What the tests use of `subprocess.Popen`, for a command that begins with Python."""

    def __init__(self, command, environment, log):
        assert command[0] == sys.executable
        self._process = _SERVER.Process(target=_run, args=(command[1:], environment, log))
        self._process.start()

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        return self.poll()

    def send_signal(self, number):
        os.kill(self._process.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def _run(args, environment, log):
    gc.freeze()
    os.environ.update(environment)
    with open(log, "a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    option, target, *rest = args
    sys.argv = [option, *rest]
    try:
        if option == "-m":
            runpy.run_module(target, run_name="__main__")
        else:
            exec(target, {"__name__": "__main__"})
    finally:
        atexit._run_exitfuncs()
