"""HTTPS_PROXY and NO_PROXY, with the results of Go's `httpproxy` package. Nothing here connects."""

import pytest

from extender.kube.proxies import environment_proxy

PROXY = "http://127.0.0.1:3128"


@pytest.mark.parametrize(
    ("no_proxy", "server", "is_direct"),
    [
        ("", "10.96.0.1:443", False),
        ("", "localhost:6443", True),
        ("", "127.0.0.1:6443", True),
        ("*", "api.example", True),
        ("a.example, 10.96.0.0/12", "10.96.0.1:443", True),
        ("10.96.0.0/12", "10.112.0.1:443", False),
        ("10.96.0.0/12,bad/cidr", "api.example", False),
        ("fd00::/8", "[fd00::1]:443", True),
        ("fd00::/8,bad/cidr", "10.96.0.1", False),
        ("fd00:0::1", "[fd00::1]:443", True),
        ("[fd00::1]:443", "[fd00::1]", True),
        ("10.96.0.1:6443", "10.96.0.1:6443", True),
        ("10.96.0.1:6443", "10.96.0.1:443", False),
        ("0.1", "10.96.0.1", False),
        ("api.example:443", "api.example", True),
        ("api.example:443", "api.example:6443", False),
        ("LAB.example", "api.lab.example", True),
        ("lab.example", "mylab.example", False),
        (".lab.example", "lab.example", False),
        ("*.lab.example", "api.lab.example", True),
    ],
)
def test_no_proxy_is_read_as_client_go_reads_it(monkeypatch, no_proxy, server, is_direct):
    monkeypatch.setenv("HTTPS_PROXY", PROXY)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    monkeypatch.delenv("no_proxy", raising=False)
    assert environment_proxy(f"https://{server}") == (None if is_direct else PROXY)


def test_the_upper_case_variable_wins_and_needs_no_scheme(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "other.example")
    monkeypatch.setenv("no_proxy", "api.example")
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("HTTPS_PROXY", PROXY.removeprefix("http://"))
    assert environment_proxy("https://api.example") == PROXY
