"""What an embedded Ray starts in place of a worker. It has `fork_server` fork one, and ends when that does.

Run as `python fork_client.py SOCKET SETUP_SCRIPT WORKER_SCRIPT FLAG…`: Ray's own command, after the socket.
"""

import contextlib
import json
import os
import socket
import sys

# Ray's setup script takes these out of the command.
_LANGUAGE, _CONTEXT = "--language=", "--serialized-runtime-env-context="
# Tune passes such variables on. Any other may be one that a library reads when it is imported.
_TUNES_PREFIXES = ("PL_", "RAY_", "TRAIN_", "AWS_")


def _own_variables(command: list[str]) -> dict[str, str] | None:
    """Those that the worker asks for, or None if it asks for more than a fork can give."""
    texts = [word.removeprefix(_CONTEXT) for word in command if word.startswith(_CONTEXT)]
    context = json.loads(texts[0]) if texts else {}
    variables = context.pop("env_vars", {})
    is_plain = context.pop("py_executable", sys.executable) == sys.executable and not any(context.values())
    return variables if is_plain and all(name.startswith(_TUNES_PREFIXES) for name in variables) else None


def _run_forked(address: str, command: list[str], variables: dict[str, str]) -> bool:
    """It returns when the worker has ended, or else False at once."""
    request = {
        "command": [word for word in command if not word.startswith((_LANGUAGE, _CONTEXT))],
        "environment": dict(os.environ) | variables,
        "folder": os.getcwd(),  # noqa: PTH109  pathlib would double this script's time.
        "pid": os.getpid(),
    }
    with socket.socket(socket.AF_UNIX) as server:
        try:
            server.connect(address)
            socket.send_fds(server, [b"+"], [1, 2])
            server.sendall(json.dumps(request).encode() + b"\n")
            is_forked = bool(server.recv(1))
        except OSError:
            return False
        with contextlib.suppress(OSError):
            server.recv(1)
    return is_forked


if __name__ == "__main__":
    address, setup_script, *command = sys.argv[1:]
    variables = _own_variables(command)
    if variables is None or not _run_forked(address, command, variables):
        os.execv(sys.executable, [sys.executable, setup_script, *command])
