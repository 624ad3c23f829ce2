"""Reads PyTorch's flight recorder, and says what it holds in words that fit any framework.

`engine/src/probe/message.rs` describes a sample. The recorder's functions are private to PyTorch,
so whichever are missing or fail are left out, and muster knows less.
"""

from __future__ import annotations

# PyTorch has imported all of these.
import json
import os
import re
import sys
import time
from typing import Any, Dict

Json = Dict[str, Any]

# Each function, with the arguments that follow `includeCollectives` and `onlyActive`.
_RECORDERS = [
    ("_dump_fr_trace_json", ()),
    ("_dump_nccl_trace_json", ()),
    ("_dump_fr_trace_json", ("nccl",)),
    ("_dump_fr_trace_json", ("nccl2",)),
]
# Reading a full recorder holds the GIL for about 50 ms, which is 0.4% of this.
_WINDOW_SECONDS = 12
_MIN_CALLS_IN_WINDOW = 3
_MAX_CALLS = 8
# Setting up broadcasts and gathers, and training reduces.
_REDUCTIONS_IN_TRAINING = 2
_CALLS_IN_TRAINING = 100
# In these, every member must pass tensors of the same size.
_SYMMETRIC = {"all_reduce", "broadcast", "reduce"}
_POINT_TO_POINT = re.compile(r"(send|recv) \d+(?:->|<-)(\d+)")


class FlightRecorder:
    def __init__(self) -> None:
        self.is_starting = True
        self._recorders = list(_RECORDERS)
        self._counters: list[bytes] = []
        self._calls: list[Json] | None = None
        self._window = self._current_window()

    def sample(self) -> Json | None:
        """None until there is a process group whose ranks are muster's."""
        try:
            return self._sample() if self._is_in_job() else None
        except Exception:
            return None

    def _sample(self) -> Json | None:
        counters = self._dump(with_entries=False)
        if not self._recorders:
            self.is_starting = False
            return None
        is_moving, self._counters = counters != self._counters, counters
        sample: Json = {"is_moving": is_moving}
        if is_moving:
            self._calls = None
            if self.is_starting and _has_trained(self._entries(only_active=False)):
                self.is_starting = False
        elif self._calls is None:
            # Only a rank whose counters stand still is waiting: a posted receive alone is no sign.
            sample["calls"] = self._calls = _pending_calls(self._entries(only_active=True))
        window = self._current_window()
        if window != self._window:
            self._window = window
            sample["window"] = {"waiting": _waiting_share(self._entries(only_active=False))}
        return {**sample, "has_trained": not self.is_starting}

    @staticmethod
    def _current_window() -> int:
        """By the date, so that all ranks pause for their recorders at once and not in turn."""
        return int(time.time() // _WINDOW_SECONDS)

    def _is_in_job(self) -> bool:
        c10d = sys.modules["torch.distributed.distributed_c10d"]
        if not c10d.is_initialized():
            return bool(self._counters)
        return str(c10d.get_rank()) == os.environ.get("MUSTER_RANK")

    def _dump(self, with_entries: bool, only_active: bool = False) -> list[bytes]:
        native, dumps = sys.modules["torch._C._distributed_c10d"], []
        for name, arguments in list(self._recorders):
            try:
                dumps.append(getattr(native, name)(with_entries, only_active, *arguments))
            except Exception:
                self._recorders.remove((name, arguments))
        return dumps

    def _entries(self, only_active: bool) -> list[Json]:
        """Oldest first, each with the `ranks` of its group. Two functions may show one recorder."""
        entries = {}
        for dump in map(json.loads, self._dump(True, only_active)):
            for entry in dump.get("entries", []):
                name, description = entry["process_group"]
                groups = dump.get("pg_config", {})
                # Before 2.9, gloo filed the default group under no name.
                group = groups.get(name) or (groups.get("") if description == "default_pg" else {})
                entry["ranks"] = (group or {}).get("ranks", "[]")
                entries[entry["time_created_ns"], entry["profiling_name"]] = entry
        return [entries[key] for key in sorted(entries)]


def _operation(entry: Json) -> str:
    return str(entry["profiling_name"]).partition(":")[2]


def _has_trained(entries: list[Json]) -> bool:
    finished = [_operation(entry) for entry in entries if entry["retired"]]
    reductions = sum("reduce" in operation for operation in finished)
    return reductions >= _REDUCTIONS_IN_TRAINING or len(finished) >= _CALLS_IN_TRAINING


def _pending_calls(entries: list[Json]) -> list[Json]:
    """The oldest unfinished collective of each group, and each unfinished send and receive."""
    calls: dict[tuple[str, str], Json] = {}
    for entry in entries:
        if not entry["retired"] and entry["state"] != "completed":
            key = (entry["process_group"][0], _operation(entry) if entry["is_p2p"] else "")
            calls.setdefault(key, entry)
    return [_describe(entry) for entry in list(calls.values())[:_MAX_CALLS]]


def _describe(entry: Json) -> Json:
    (name, description), operation = entry["process_group"], _operation(entry)
    ranks = json.loads(entry["ranks"])
    transfer = _POINT_TO_POINT.fullmatch(operation)
    partners: object
    if transfer and int(transfer[2]) < len(ranks):
        operation = transfer[1]
        partners = {"receiver" if operation == "send" else "sender": ranks[int(transfer[2])]}
    elif entry["is_p2p"] or not ranks:
        partners = "unknown"
    else:
        partners = {"members": {"number": entry["collective_seq_id"], "ranks": _runs(ranks)}}
    if operation in _SYMMETRIC:
        shapes = ("x".join(map(str, size)) or "1" for size in entry["input_sizes"])
        operation += f"({', '.join(shapes)})"
    return {
        "group": "" if description == "default_pg" else name,
        "operation": operation,
        "partners": partners,
        "age_ms": max(0, time.time_ns() - entry["time_created_ns"]) // 10**6,
        "timeout_ms": entry.get("timeout_ms"),
    }


def _runs(ranks: list[int]) -> list[Json]:
    runs: list[Json] = []
    for rank in sorted(ranks):
        if runs and runs[-1]["end"] == rank:
            runs[-1]["end"] += 1
        else:
            runs.append({"start": rank, "end": rank + 1})
    return runs


def _waiting_share(entries: list[Json]) -> int | None:
    """How much of the last window some call was unfinished, in thousandths. It needs no clock but
    this rank's own: all ranks leave a collective together, so the last to come waits least."""
    since = time.time_ns() - _WINDOW_SECONDS * 10**9
    spans = [(it["time_created_ns"], it.get("time_discovered_completed_ns") or 0) for it in entries]
    spans = [(start, end) for start, end in spans if end >= since]
    if len(spans) < _MIN_CALLS_IN_WINDOW:
        return None
    # From the end of one call to the end of another, which are the same moments on every rank.
    begun = covered = spans[0][1]
    waited = 0
    for start, end in spans[1:]:
        waited += max(0, end - max(start, covered))
        covered = max(covered, end)
    return int(1000 * waited // (covered - begun)) if covered > begun else None
