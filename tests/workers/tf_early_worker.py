"""The worker exits at once. The master waits until it can reach every parameter server."""

import json
import os
import socket
import time

config = json.loads(os.environ["TF_CONFIG"])
for server in config["cluster"]["ps"] if config["task"]["type"] == "master" else []:
    host, port = server.split(":")
    while socket.socket().connect_ex((host, int(port))):
        time.sleep(0.2)
