"""Large JSON documents are decoded in pieces, to the same result as in one call."""

import random
import threading

import orjson
import pytest

from extender.kube import large_json
from extender.kube.client import LineSplitter
from extender.kube.large_json import Leftovers, decode_in_steps, encode_in_pieces
from extender.values.steps import run_to_end


def random_text(rng):
    return "".join(rng.choices('\\\\""{}[],: aä\n', k=rng.randrange(8)))


def random_value(rng, depth):
    match rng.randrange(4 if depth else 2):
        case 0:
            return rng.choice([None, True, -12345, 0.5])
        case 1:
            return random_text(rng)
        case 2:
            return [random_value(rng, depth - 1) for _ in range(rng.randrange(6))]
    return {random_text(rng): random_value(rng, depth - 1) for _ in range(rng.randrange(6))}


@pytest.fixture(params=[1, 7, 50])
def tiny_pieces(request, monkeypatch):
    monkeypatch.setattr(large_json, "ONE_STEP_BYTES", 0)
    monkeypatch.setattr(large_json, "PIECE_BYTES", request.param)


@pytest.mark.usefixtures("tiny_pieces")
def test_any_cuts_give_the_same_document():
    rng = random.Random(0)
    for _ in range(200):
        value = random_value(rng, 4)
        text = orjson.dumps(value, option=rng.choice([0, orjson.OPT_INDENT_2]))
        cut = rng.randrange(len(text) + 1)
        assert orjson.dumps(run_to_end(decode_in_steps([text[:cut], text[cut:]]))) == orjson.dumps(value)
        assert b"".join(encode_in_pieces(value, rng.randrange(4))) == orjson.dumps(value)


@pytest.mark.usefixtures("tiny_pieces")
@pytest.mark.parametrize(
    "text", [b" ", b"1,2", b"[1,2", b"[1,2]]", b"1],[2", b'{"a":[1,2}}', b'{"a":1,2}', b'["a,', b"[" * 2000]
)
def test_what_is_not_json_is_a_value_error(text):
    with pytest.raises(ValueError, match=r"\w"):
        run_to_end(decode_in_steps([text]))


def test_no_step_decodes_more_than_a_piece(monkeypatch):
    value = {"items": [{"env": [{"name": str(n)} for n in range(50_000)]}] * 2}
    sizes, loads, test_thread = [], orjson.loads, threading.current_thread()

    def measured_loads(text):
        if threading.current_thread() is test_thread:  # A sandbox may be running in other threads.
            sizes.append(len(text))
        return loads(text)

    monkeypatch.setattr(orjson, "loads", measured_loads)
    steps = sum(1 for _ in decode_in_steps([orjson.dumps(value)]))
    assert max(sizes) < 2 * large_json.PIECE_BYTES
    assert steps >= len(sizes) - 1


def test_a_document_is_freed_in_as_many_steps_as_it_has_pieces():
    text, leftovers = orjson.dumps([{"name": str(n)} for n in range(50_000)]), Leftovers()
    document = run_to_end(decode_in_steps([text], leftovers))
    assert sum(1 for _ in leftovers.free()) >= len(text) // large_json.PIECE_BYTES
    assert document == leftovers.pieces == []


def test_the_chunks_of_a_long_line_are_not_joined():
    lines = LineSplitter()
    found = [line for chunk in (b"a\nb", b"c", b"d\ne\n", b"f") for line in lines.feed(chunk)]
    assert found == [[b"a"], [b"b", b"c", b"d"], [b"e"]]
