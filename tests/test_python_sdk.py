"""The parsers of the SDK for Python plugins, on generated text and outside the sandbox."""

import importlib
import ipaddress
import random
import subprocess
import sys

import pytest
from conftest import REPOSITORY, other_python


@pytest.fixture
def sdk(tmp_path, monkeypatch):
    tool = other_python("componentize").with_name("componentize-py")
    options = ["--wit-path", REPOSITORY / "wit", "--world", "platform"]
    subprocess.run([tool, *options, "bindings", tmp_path / "bindings"], check=True)
    monkeypatch.syspath_prepend(tmp_path / "bindings")
    monkeypatch.syspath_prepend(REPOSITORY / "plugins" / "sdk" / "python")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return importlib.import_module("muster_sdk")


def texts(letters):
    dice = random.Random(1)
    return ["".join(dice.choices(letters, k=dice.randrange(9))) for _ in range(3000)]


def accepted(sdk, parse, texts):
    """What was read from each text that was not refused. Any other exception fails the test."""
    values = {}
    for text in texts:
        try:
            values[text] = parse("VARIABLE", text)
        except sdk.Refusal as refusal:
            assert refusal.args[0] == "VARIABLE"
    assert 0 < len(values) < len(set(texts))
    return values


def test_an_address_is_read_as_it_was_written(sdk):
    dice = random.Random(1)
    for _ in range(300):
        address, port = str(ipaddress.IPv6Address(dice.getrandbits(70))), dice.randint(1, 65535)
        forms = {address: (address, None), f"[{address}]:{port}": (address, port)}
        for text, wanted in {**forms, f"n-1.a:{port}": ("n-1.a", port)}.items():
            endpoint = sdk.parse_endpoint("VARIABLE", text)
            assert (endpoint.host, endpoint.port) == wanted


def test_any_text_is_refused_or_is_an_address_that_can_be_dialled(sdk):
    for text, endpoint in accepted(sdk, sdk.parse_endpoint, texts("a019::[]%.- é\n")).items():
        assert endpoint.host in text and endpoint.host.isascii()
        assert not set(endpoint.host) & set("[] \n") and not endpoint.host.startswith("-")
        assert endpoint.port is None or 0 < endpoint.port < 65536


def test_any_text_is_refused_or_is_plain_digits(sdk):
    for text, number in accepted(sdk, sdk.parse_number, texts("0199 _-+٣\x1f")).items():
        assert str(number) == (text.strip().lstrip("0") or "0")
