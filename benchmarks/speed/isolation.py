"""Calling a function in a new process, which isolates its startup time, memory, threads and crashes."""

import multiprocessing
import os
import signal
from typing import Any, Callable, Dict

from runtime.bootstrap import run_command
from runtime.errors import UserError


def run_in_subprocess(function: Callable[..., Any], **arguments: Any) -> Any:
    """Return ``function(**arguments)``, computed in a spawned process.

    Raises:
        UserError: The one that ``function`` raised, or one with the exit code of a failed process.
    """
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_send_result, args=(sender, function, arguments))
    with receiver:
        with sender:
            process.start()
        try:
            result = receiver.recv()
        except EOFError:
            result = None
    process.join()
    if process.exitcode:
        is_killed = process.exitcode == -signal.SIGKILL
        cause = "was killed, possibly out of memory" if is_killed else "failed; see above"
        raise UserError(f"its process {cause} (status {process.exitcode})")
    if isinstance(result, UserError):
        raise result
    return result


def _send_result(sender: Any, function: Callable[..., Any], arguments: Dict[str, Any]) -> None:
    def call_function() -> None:
        try:
            sender.send(function(**arguments))
        except UserError as error:
            sender.send(error)

    os.dup2(2, 1)  # Keep the output of libraries out of the table on stdout.
    run_command(call_function)
