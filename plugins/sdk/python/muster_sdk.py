"""Write a plugin for muster in Python.

`muster plugin build` generates the `wit_world` package from the contract in wit/. Its records are
dataclasses, and this module makes the common ones. To give an editor those types, run
`componentize-py --wit-path wit --world platform bindings .` (or `--world framework`).

A plugin has no files, clock or network of its own, and can import modules only at the top level.
What it prints goes to muster's debug log.
"""

from __future__ import annotations

import functools
import ipaddress
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

import muster_guard
import wit_world.imports as contract
from componentize_py_types import Err
from wit_world.imports import surroundings, types

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

MAX_MEMBERS = 65_536

variable = surroundings.variable
variables = surroundings.variables
hostname = surroundings.hostname
cpu_count = surroundings.cpu_count
log = surroundings.log


class Refusal(Exception):
    """Why the job cannot start: the input at fault, what is wrong with it, and how to mend it."""

    def __init__(self, location: str, cause: str, remedy: str) -> None:
        super().__init__(location, cause, remedy)


def export(method: F) -> F:
    """Marks `detect`, `prefer` or `plan`: a Refusal reaches the user, and so does a crash."""
    code = method.__code__
    place = f"{code.co_filename.rpartition('/')[2]}:{code.co_firstlineno}"
    answers = {"detect": "Detection", "prefer": "Preferences", "plan": "Launch"}
    module = contract.platform_types if method.__name__ == "detect" else contract.framework_types
    answer_type = getattr(module, answers[method.__name__])

    @functools.wraps(method)
    def call(*arguments: Any) -> Any:
        try:
            with muster_guard.sandboxed(log):
                answer = method(*arguments)
        except Refusal as refusal:
            raise Err(types.Refusal(*map(str, refusal.args), files=[], extra=[])) from None
        except Exception as error:
            log(f"{type(error).__name__} at {muster_guard.place_of(error)}: {error}"[:1000])
            raise
        fault = muster_guard.mismatch(answer, answer_type, "its answer")
        if fault:
            log(f"TypeError in {method.__name__} at {place}: {fault}"[:1000])
            raise TypeError(fault)
        return answer

    return cast(F, call)


def _ask(location: str, remedy: str, question: Callable[..., T], *arguments: str) -> T:
    try:
        return question(*arguments)
    except Err as error:
        raise Refusal(location, error.value, remedy) from None


_UNREADABLE = "Check that it is of the right kind and that this user may read it."


def read_file(path: str) -> str | None:
    """The text of the file at an absolute path, or None if it is missing."""
    text: str | None = _ask(path, _UNREADABLE, surroundings.read_file, path)
    return text


def list_directory(path: str) -> list[str] | None:
    """The sorted names in a directory, or None if it is missing. Directories end in `/`."""
    names: list[str] | None = _ask(path, _UNREADABLE, surroundings.list_directory, path)
    return names


def metadata(key: str) -> str | None:
    """A value from the metadata service."""
    remedy = "Check that this machine can reach its metadata service."
    value: str | None = _ask(f"metadata {key}", remedy, surroundings.metadata, key)
    return value


def addresses() -> list[ipaddress.IPv4Address | ipaddress.IPv6Address]:
    """This node's own addresses, IPv4 first, without loopback and link-local ones."""
    return [ipaddress.ip_address(address) for address in surroundings.addresses()]


def devices() -> surroundings.Devices:
    """The accelerators that muster may use. This can be slow, so ask only when it matters."""
    return _ask("devices", "", surroundings.list_devices)


def excerpt(text: str) -> str:
    """The start of some input, in backquotes, short enough for a message."""
    return f"`{text[:60]}…`" if len(text) > 60 else f"`{text}`"


def parse_number(location: str, text: str) -> int:
    """Reads a whole number from the variable or flag called `location`."""
    if not re.fullmatch("[0-9]{1,9}", text.strip()):
        cause = f"{excerpt(text)} is not a whole number in the allowed range"
        raise Refusal(location, cause, "Give it in plain digits.")
    return int(text.strip())


def parse_endpoint(location: str, text: str) -> types.Endpoint:
    """Reads HOST, HOST:PORT, [IPV6], [IPV6]:PORT or a bare IPv6 address."""
    parts = re.fullmatch(r"(?:\[(.*)\]|([^:]*))(?::([0-9]{1,5}))?", text)
    host, port = (parts[1] or parts[2] or "", parts[3]) if parts else (text, None)
    if not is_host_name(host) or (port and not 0 < int(port) < 65536):
        raise Refusal(location, f"{excerpt(text)} is not an address", "Give HOST or HOST:PORT.")
    return types.Endpoint(host, int(port) if port else None, extra=[])


def is_host_name(text: str) -> bool:
    """Whether muster accepts `text` as a host: a name, an IPv4 address or a bare IPv6 address."""
    address, percent, zone = text.partition("%")
    try:
        ipaddress.IPv6Address(address)
    except ValueError:
        word = text
    else:
        word = zone if percent else "none"
    return len(text) <= 253 and bool(re.fullmatch("[A-Za-z0-9._][A-Za-z0-9._-]*", word))


def topology_of_count(
    source: str, coordinator: types.Endpoint | None, node_count: int, node_rank: int
) -> types.Topology:
    """A job with one member a node, of which only the coordinator's address is known."""
    position = types.Position(
        node_rank, node_rank, local_index=0, local_count=1, private_devices=False, extra=[]
    )
    return types.Topology(
        source,
        job_id=None,
        member_count=node_count,
        node_count=node_count,
        nodes=[],
        coordinator=coordinator,
        place=types.Place_Member(position),
        accelerator=None,
        native=[],
        extra=[],
    )


def topology_of_hosts(
    source: str, hosts: Sequence[types.Endpoint], node_rank: int
) -> types.Topology:
    """A job with one member on each of these hosts, coordinated by the first."""
    topology = topology_of_count(source, hosts[0], len(hosts), node_rank)
    topology.nodes = [types.Node(rank, host, 1, extra=[]) for rank, host in enumerate(hosts)]
    return topology


def require_rank(topology: types.Topology, framework: str) -> None:
    """Refuses an outsider, for a framework in which every process needs a rank."""
    if isinstance(topology.place, types.Place_Outsider):
        role = topology.place.value
        cause = f"{role.name} {role.index} has no rank under {framework}: {role.reason}"
        raise Refusal(topology.source, cause, "Pass --nnodes 1 to run this task alone.")


def set_variable(name: str, value: object, reason: str) -> types.EnvChange:
    """Sets a variable, whatever was inherited."""
    return types.EnvChange(name, types.EnvAction_Set(str(value)), reason, extra=[])


def default_variable(name: str, value: object, reason: str) -> types.EnvChange:
    """Sets a variable unless it was inherited."""
    return types.EnvChange(name, types.EnvAction_Default(str(value)), reason, extra=[])


def unset_variable(name: str, reason: str) -> types.EnvChange:
    """Removes a variable."""
    return types.EnvChange(name, types.EnvAction_Unset(), reason, extra=[])


def prepend_variable(name: str, value: str, separator: str, reason: str) -> types.EnvChange:
    """Puts `value` first in a list such as PYTHONPATH."""
    return types.EnvChange(name, types.EnvAction_Prepend((value, separator)), reason, extra=[])


def effects(env: Sequence[types.EnvChange] = ()) -> types.Effects:
    """These changes for every worker. Add steps, files, notes and warnings to the result."""
    return types.Effects(list(env), steps=[], files=[], notes=[], warnings=[], extra=[])


def add_service(
    effects: types.Effects, name: str, argv: Sequence[str], env: Mapping[str, str] | None = None
) -> None:
    """Runs a program beside this node's workers, in every round, with `env` over their variables.

    Unless it exits with status 0, its end fails the round.
    """
    extra = [("service", name), *((f"env.{key}", value) for key, value in (env or {}).items())]
    effects.steps.append(types.Step(name, list(argv), None, "", extra))


def absent(reason: str) -> contract.platform_types.Detection:
    """For a platform: this is not the platform, for this reason."""
    own = contract.platform_types
    return own.Detection_Absent(own.Absence(reason, warnings=[], extra=[]))


def found(
    topology: types.Topology, env: Sequence[types.EnvChange] = ()
) -> contract.platform_types.Detection:
    """For a platform: the job. The result's `value` is the answer, with its other fields empty."""
    own = contract.platform_types
    return own.Detection_Found(own.Answer(topology, effects(env), [], None, [], None, extra=[]))


def suggest_node_range(answer: contract.platform_types.Answer, least: int, most: int) -> None:
    """For a platform: the job trains on any number of nodes in this range, unless --nnodes says."""
    answer.options.append(("nnodes", f"{least}:{most}"))


def round_of(layout: contract.framework_types.Layout) -> int:
    """For a framework: the round, from 0. Each restart and each change of size begins a new one."""
    return int(layout.attempt)


def inherited() -> contract.framework_types.Preferences:
    """For a framework: no difference from the framework that this one `extends`."""
    preferences = worker_per_node()
    preferences.workers = 0
    return preferences


def end_with_chief(preferences: contract.framework_types.Preferences, has_outsiders: bool) -> None:
    """For a framework: the job is finished when the workers of its first node have succeeded."""
    preferences.extra.append(("ends-with-chief", "all" if has_outsiders else "members"))


def worker_per_node() -> contract.framework_types.Preferences:
    """For a framework: one worker that drives all of the node's devices."""
    return contract.framework_types.Preferences(1, None, False, False, 0, options=[], extra=[])


def worker_per_device(count: int) -> contract.framework_types.Preferences:
    """For a framework: a worker for each of this many devices, or one if there are none."""
    preferences = worker_per_node()
    preferences.workers, preferences.devices_per_worker = max(count, 1), 1
    return preferences


def launch(
    shared: Sequence[types.EnvChange], each: Sequence[Sequence[types.EnvChange]]
) -> contract.framework_types.Launch:
    """For a framework: changes for all workers, and for each of the layout's slots in order."""
    own = contract.framework_types
    workers = [own.Worker(list(env), None, None, None, extra=[]) for env in each]
    return own.Launch(workers, effects(shared), world_size=None, extra=[])
