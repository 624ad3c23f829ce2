"""Carries the arguments of Open MPI's daemons from mpirun to the other nodes, in place of ssh.

On the first node, `launch` becomes mpirun, which calls `post` once for each other node, and
`serve` offers what was posted. On each other node, `join` fetches its arguments and becomes the
daemon. No node accepts a command from the network: `join` starts only Open MPI's own daemon.
"""

from __future__ import annotations

import http.client
import http.server
import json
import os
import shlex
import shutil
import socket
import socketserver
import sys
import time
from pathlib import Path
from typing import Any, NoReturn

HOME = Path(__file__).parent
# The daemons of Open MPI 4 and 5.
DAEMONS = ("orted", "prted")
# How long the first node may be unreachable. muster has started it by the time that `join` runs.
PATIENCE = 300


def execute(argv: list[str]) -> NoReturn:
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        print(f"cannot run {argv[0]}: {error.strerror}. Put Open MPI on PATH.", file=sys.stderr)
        sys.exit(127)


def launch(attempt: str, wrapper: str, *words: str) -> None:
    agent = HOME / "agent"
    post = shlex.join([sys.executable, "-I", __file__, "post", attempt])
    agent.write_text(f'{post} "$@"\n')
    for prefix, project, component in (("OMPI", "orte", "rsh"), ("PRTE", "prte", "ssh")):
        os.environ[f"{prefix}_MCA_plm"] = component
        os.environ[f"{prefix}_MCA_plm_{component}_agent"] = f"/bin/sh {agent}"
        os.environ[f"{prefix}_MCA_plm_{component}_no_tree_spawn"] = "1"
        os.environ[f"{prefix}_MCA_{project}_keep_fqdn_hostnames"] = "1"
        # A scheduler's own list of nodes would contradict --host.
        os.environ[f"{prefix}_MCA_ras"] = "^slurm,gridengine,lsf,tm,pbs"
    end = words.index("--")
    wrappers = [wrapper] if shutil.which(wrapper) else []
    execute(["mpirun", *words[:end], *wrappers, *words[end + 1 :]])


def post(attempt: str, host: str, *command: str) -> None:
    """`command` is text for a shell, which may set variables before it names the daemon."""
    words = shlex.split(" ".join(command))
    start = next(index for index, word in enumerate(words) if Path(word).name in DAEMONS)
    arguments = [word for word in words[start + 1 :] if word != "--daemonize"]
    (HOME / "posted").mkdir(exist_ok=True)
    draft = HOME / f"draft.{host}"
    draft.write_text(json.dumps({"daemon": Path(words[start]).name, "arguments": arguments}))
    draft.rename(HOME / "posted" / f"{attempt}.{host}")


def serve(port: str) -> None:
    class Handler(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *arguments: Any) -> None:
            super().__init__(*arguments, directory=str(HOME / "posted"))

        def log_message(self, *_: Any) -> None:
            pass

    class Server(socketserver.ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True
        request_queue_size = socket.SOMAXCONN

    Server(("", int(port)), Handler).serve_forever()


def join(attempt: str, first: str, port: str, host: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while True:
        connection = http.client.HTTPConnection(first, int(port), timeout=10)
        try:
            connection.request("GET", f"/{attempt}.{host}")
            response = connection.getresponse()
            if response.status == http.HTTPStatus.OK:
                posted = json.load(response)
                execute([DAEMONS[DAEMONS.index(posted["daemon"])], *posted["arguments"]])
            problem = "it has started no daemon for this node"
        except (OSError, http.client.HTTPException) as error:
            problem = str(error)
        connection.close()
        if time.monotonic() > deadline:
            sys.exit(f"no word from mpirun at {first}:{port} in {PATIENCE} s: {problem}")
        time.sleep(0.2)


if __name__ == "__main__":
    verbs: dict[str, Any] = {"launch": launch, "post": post, "serve": serve, "join": join}
    verbs[sys.argv[1]](*sys.argv[2:])
