"""Runs XGBoost's tracker, which gives the workers their ranks and their neighbours."""

import ipaddress
import os
import socket

from xgboost.tracker import RabitTracker


def listening_address(host: str) -> str:
    """A host's own name often leads to loopback there, where the other nodes cannot come."""
    try:
        return str(ipaddress.ip_address(host))
    except ValueError:
        family = socket.getaddrinfo(host, None)[0][0]
    if host == "localhost":
        return "127.0.0.1"
    return "::" if family == socket.AF_INET6 else "0.0.0.0"


tracker = RabitTracker(
    n_workers=int(os.environ["DMLC_NUM_WORKER"]),
    host_ip=listening_address(os.environ["DMLC_TRACKER_URI"]),
    port=int(os.environ["DMLC_TRACKER_PORT"]),
    sortby="task",
)
tracker.start()
tracker.wait_for()
