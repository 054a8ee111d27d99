"""Python processes that start at once, as forks of a server that has loaded the estimator.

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
_SERVER.set_forkserver_preload(["tests.preloaded"])


class Fork:
    """What the tests use of `subprocess.Popen`, for a command that begins with Python."""

    def __init__(self, command, environment, log, errors=None, cwd=None):
        assert command[0] == sys.executable
        args = (command[1:], environment, log, errors or log, cwd or os.getcwd())
        self._process = _SERVER.Process(target=_run, args=args)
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


def _run(args, environment, log, errors, cwd):
    gc.freeze()
    os.environ.update(environment)
    for number, path in enumerate((log, errors), 1):
        with open(path, "a") as file:
            os.dup2(file.fileno(), number)
    os.chdir(cwd)
    try:
        if args[0] == "-m":
            sys.argv = [args[0], *args[2:]]
            runpy.run_module(args[1], run_name="__main__")
        elif args[0] == "-c":
            sys.argv = [args[0], *args[2:]]
            exec(args[1], {"__name__": "__main__"})
        else:
            sys.argv = args
            sys.path.insert(0, os.path.dirname(args[0]))
            runpy.run_path(args[0], run_name="__main__")
    finally:
        atexit._run_exitfuncs()
