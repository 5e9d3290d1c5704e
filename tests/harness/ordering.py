"""Putting tests that need the same server next to each other. A change of server takes seconds."""

from itertools import groupby

from tests.harness.stage import extender_options

# These take a minute or more of CPU. Started last, one would leave the other workers idle.
_LONGEST_FIRST = ("tests/worst_cases", "tests/queueing")
_NO_SERVER, _BARE = "", "-"


def in_order_of_setups(items):
    """Sort the tests of each file by what they need, and the files by what their tests do.

    A file's tests stay together, since each worker is given whole files.
    """
    files = [sorted(tests, key=_setup_of) for _, tests in groupby(items, key=lambda test: test.path)]

    def place(tests):
        setups = sorted(set(map(_setup_of, tests)) - {_NO_SERVER})
        return not tests[0].nodeid.startswith(_LONGEST_FIRST), not setups, setups

    return [test for tests in sorted(files, key=place) for test in tests]


def _setup_of(test):
    if "cluster" not in test.fixturenames:
        return _BARE if "api" in test.fixturenames else _NO_SERVER
    options = extender_options(test)
    options.pop("audit", None)
    return f"served with {options or ''}"
