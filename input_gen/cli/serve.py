"""Start a dispatcher or a worker of the tf.data service.

The service runs training input pipelines on other machines. Start one dispatcher and any number of
workers. They have no authentication, so use them only on a trusted network.

  input-gen serve dispatcher --trusted_network --port=5050 --work_dir=dispatcher
  input-gen serve worker --trusted_network --dispatcher=host:5050
"""

from __future__ import annotations

import signal
import socket

from absl import flags

from input_gen.cli import terminal
from input_gen.io.storage import as_path
from input_gen.lazy import tf
from input_gen.tf.service import DataService

FLAGS = flags.FLAGS
_DISPATCHER_PORT = 5050


def define_flags() -> None:
    flags.DEFINE_bool(
        "trusted_network",
        False,
        "Required. Confirms that only people you trust can reach this machine.",
    )
    flags.DEFINE_integer(
        "port",
        None,
        f"The port. By default {_DISPATCHER_PORT} for a dispatcher, or a free port for a worker.",
    )
    flags.DEFINE_string(
        "work_dir",
        "dispatcher",
        "For a dispatcher: the folder for its state, so that it survives a restart.",
    )
    flags.DEFINE_string("dispatcher", None, "For a worker: the dispatcher's host:port.")
    flags.DEFINE_string(
        "host", None, "For a worker: the host name at which trainers can reach this machine."
    )


def run(args: list[str]) -> None:
    if args not in (["dispatcher"], ["worker"]):
        raise ValueError(
            "Say which to start: `input-gen serve dispatcher` or `input-gen serve worker`."
        )
    if args == ["worker"] and not FLAGS.dispatcher:
        raise ValueError("A worker needs --dispatcher=host:port.")
    if not FLAGS.trusted_network:
        raise ValueError(
            "This server listens on every network interface, has no authentication, and runs any "
            "graph that it is sent. If only those whom you trust can reach this machine, add "
            "--trusted_network."
        )
    # The servers wait in C++, where Python sees no Ctrl-C.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    (_dispatcher if args == ["dispatcher"] else _worker)().join()


def _dispatcher() -> tf.data.experimental.service.DispatchServer:
    service = tf.data.experimental.service
    port = _DISPATCHER_PORT if FLAGS.port is None else FLAGS.port
    work_dir = as_path(FLAGS.work_dir)
    server = service.DispatchServer(
        service.DispatcherConfig(port, work_dir=work_dir, fault_tolerant_mode=True)
    )
    print(
        terminal.printable(
            f"Dispatcher on port {server.target.rpartition(':')[2]}, with its state in {work_dir}"
        ),
        flush=True,
    )
    return server


def _worker() -> tf.data.experimental.service.WorkerServer:
    service = tf.data.experimental.service
    address = DataService(FLAGS.dispatcher).address.removeprefix("grpc://")
    is_loopback = address.startswith(("localhost:", "127.", "[::1]"))
    host = FLAGS.host or ("localhost" if is_loopback else socket.gethostname())
    print(terminal.printable(f"Waiting for the dispatcher at {address}"), flush=True)
    server = service.WorkerServer(service.WorkerConfig(address, f"{host}:%port%", FLAGS.port or 0))
    print(terminal.printable(f"Worker on {host}, serving {address}"), flush=True)
    return server
