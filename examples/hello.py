"""Workers find each other and add up their numbers, using only Python's standard library.

muster run -n 4 examples/hello.py
"""

import os
import socket
import time

RANK = int(os.environ["RANK"])
WORLD_SIZE = int(os.environ["WORLD_SIZE"])
COORDINATOR = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))


def gather(own: int) -> int:
    """Rank 0 takes a number from every other worker, and sends each the total."""
    with socket.create_server(COORDINATOR) as server:
        peers = [server.accept()[0] for _ in range(WORLD_SIZE - 1)]
    total = own + sum(int(peer.makefile().readline()) for peer in peers)
    for peer in peers:
        with peer:
            peer.sendall(f"{total}\n".encode())
    return total


def contribute(own: int) -> int:
    while True:
        try:
            coordinator = socket.create_connection(COORDINATOR)
            break
        except ConnectionRefusedError:  # Rank 0 is not listening yet.
            time.sleep(0.05)
    with coordinator:
        coordinator.sendall(f"{own}\n".encode())
        return int(coordinator.makefile().readline())


if __name__ == "__main__":
    number = RANK + 1
    total = gather(number) if RANK == 0 else contribute(number)
    print(f"rank {RANK} of {WORLD_SIZE} gave {number}, and the sum is {total}")
