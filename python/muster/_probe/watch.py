"""What the probe's thread does for as long as the worker lives."""

from __future__ import annotations

import sys

from . import has_stack_signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

    from . import Channel
    from .imports import ImportRecorder
    from .pytorch import FlightRecorder

_INTERVAL = 0.5
# Until training has begun, so that the time to the first step is known well.
_START_UP_INTERVAL = 0.1
_MAX_FRAMES = 64
# The functions in which pdb, its descendants and debugpy wait for the user.
_PROMPTS = {("pdb", "interaction"), ("pdb", "_cmdloop"), ("pydevd", "do_wait_suspend")}


class Watch:
    def __init__(self, channel: Channel, main_thread: int, imports: ImportRecorder | None) -> None:
        self._channel = channel
        self._main_thread = main_thread
        self._imports = imports
        self._collectives: FlightRecorder | None = None
        self._told = {"debugging": False, "stack_signal": True}

    def run(self, is_asked: bool) -> None:
        while True:
            self._report_imports()
            self._report_change("stack_signal", has_stack_signal())
            self._report_change("debugging", self._is_at_prompt())
            self._report_collectives()
            if is_asked:
                self._channel.send({"stack": self._stack()})
            is_starting = self._collectives is not None and self._collectives.is_starting
            interval = _START_UP_INTERVAL if is_starting else _INTERVAL
            is_asked = self._channel.wait_for_request(interval)

    def _report_imports(self) -> None:
        steps = self._imports.take() if self._imports else []
        if steps:
            self._channel.send({"imports": steps})

    def _report_change(self, name: str, value: bool) -> None:
        if self._told[name] != value:
            self._told[name] = value
            self._channel.send({name: value})

    def _report_collectives(self) -> None:
        if self._collectives is None:
            if "torch.distributed.distributed_c10d" not in sys.modules:
                return
            from .pytorch import FlightRecorder

            self._collectives = FlightRecorder()
        sample = self._collectives.sample()
        if sample is not None:
            # A rank that has stopped moving may be killed before anyone asks where it was.
            stack = [] if sample["is_moving"] else self._stack()
            self._channel.send({"sample": {**sample, "stack": stack}})

    def _frames(self) -> list[FrameType]:
        frames: list[FrameType] = []
        frame = sys._current_frames().get(self._main_thread)
        while frame is not None and len(frames) < _MAX_FRAMES:
            frames.append(frame)
            frame = frame.f_back
        return frames

    def _stack(self) -> list[str]:
        """The main thread's frames, innermost first, in the fault handler's words."""
        return [
            f'File "{frame.f_code.co_filename}", line {frame.f_lineno} in {frame.f_code.co_name}'
            for frame in self._frames()
        ]

    def _is_at_prompt(self) -> bool:
        return any(module in sys.modules for module, _ in _PROMPTS) and any(
            (frame.f_globals.get("__name__"), frame.f_code.co_name) in _PROMPTS
            for frame in self._frames()
        )
