"""The program that every launcher starts. It reports in files named EVENT.RANK: "pid time"."""

import os
import signal
import sys
import time

LINE_BYTES = 100
FILLER_BYTES = 85
LINES = 500_000


class Worker:
    def __init__(self, box: str) -> None:
        self.box = box
        self.rank = int(os.environ.get("RANK") or os.environ["OMPI_COMM_WORLD_RANK"])

    def report(self, event: str) -> None:
        draft = f"{self.box}/draft-{os.getpid()}"
        with open(draft, "w") as file:
            file.write(f"{os.getpid()} {time.monotonic()}")
        os.rename(draft, f"{self.box}/{event}.{self.rank}")

    def sleep(self, role: str = "worker") -> None:
        self.report(role)
        signal.pause()

    def family(self, life: int) -> None:
        """Sleeps, and so do a child and a grandchild that has left the session."""
        if os.fork():
            self.sleep()
        signal.alarm(life)
        if os.fork():
            self.sleep("child")
        signal.alarm(life)
        os.setsid()
        self.sleep("grandchild")

    def logs(self) -> None:
        """Writes in blocks that cut lines, as buffered stdio does."""
        filler = b"~" * FILLER_BYTES
        lines = (b"<%d %010d %s>\n" % (self.rank, index, filler) for index in range(LINES))
        text = memoryview(b"".join(lines))
        self.report("worker")
        while not os.path.exists(f"{self.box}/go"):
            time.sleep(0.001)
        written = 0
        while written < len(text):
            written += os.write(1, text[written : written + 8192])

    def reduce(self, count: int, port: str, until_killed: bool) -> None:
        is_restart = os.path.exists(f"{self.box}/crashed")
        self.report(f"start{os.getpid()}")
        # mpirun and the shell loop set none of these.
        os.environ.setdefault("RANK", str(self.rank))
        os.environ.setdefault("WORLD_SIZE", str(count))
        os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
        os.environ.setdefault("MASTER_PORT", port)
        import torch
        import torch.distributed as dist

        dist.init_process_group("gloo")
        total = torch.ones(1)
        dist.all_reduce(total)
        assert total.item() == count, f"all_reduce gave {total.item()}, not {count}"
        self.report("again" if is_restart else "reduced")
        while until_killed and not is_restart:
            time.sleep(0.05)
            dist.all_reduce(torch.ones(1))
        dist.barrier()
        dist.destroy_process_group()


def main() -> None:
    mode, box, count, port, life = sys.argv[1:]
    signal.alarm(int(life))  # An abandoned trial must not leave processes for long.
    worker = Worker(box)
    if mode == "sleep":
        worker.sleep()
    elif mode == "family":
        worker.family(int(life))
    elif mode == "logs":
        worker.logs()
    else:
        worker.reduce(int(count), port, until_killed=mode == "train")


if __name__ == "__main__":
    main()
