"""Decoding and freeing large JSON documents in short steps.

A tenant can make an object of 3 MiB, which takes up to 100 ms to decode in one call. So a large document
is cut at commas into pieces. Each piece is made valid JSON by reopening the arrays and objects that were
open where it starts, and by closing those that are open where it ends:

    {"a": [1, 2, 3], "b": 4}    becomes    {"a": [1, 2]}    and    {CONTINUED: [3], "b": 4}

orjson decodes each piece, and its members are added to the arrays and objects that they continue.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import orjson

from extender.values.steps import Steps

Container = list[Any] | dict[str, Any]

ONE_STEP_BYTES = 2**19  # A document up to this size is decoded in one call.
PIECE_BYTES = 2**15

_MAX_DEPTH = 1024  # orjson's own limit
_CONTINUED = "\0continued"  # stands in for the key of a member that began in an earlier piece
_REOPEN_OBJECT = b"{" + orjson.dumps(_CONTINUED) + b":"
_CLOSING = bytes.maketrans(b"[{", b"]}")
_ALL_BUT_BRACKETS = bytes(byte for byte in range(256) if byte not in b"[]{}")
_WORK_PER_PIECE = 10


class Leftovers:
    """What a large document was built from, kept so that it can be freed piece by piece.

    Freeing a document in one go takes a quarter as long as decoding it.
    """

    def __init__(self) -> None:
        self.pieces: list[Container] = []
        self.continued: list[Container] = []  # the document's arrays and objects that span several pieces

    def free(self) -> Steps[None]:
        """Empty the document. Its members then belong to the pieces alone, and go with them."""
        while self.continued:
            self.continued.pop().clear()
            yield 1
        while self.pieces:
            self.pieces.pop()
            yield 1


def decode_in_steps(chunks: Sequence[bytes], leftovers: Leftovers | None = None) -> Steps[Any]:
    """Decode the document that the chunks make up, or raise a `ValueError` if it is not JSON."""
    if sum(map(len, chunks)) <= ONE_STEP_BYTES:
        return orjson.loads(b"".join(chunks))
    outermost: list[Any] = []  # An array around the document spares its top level a special case.
    unfinished: list[Container] = [outermost]
    brackets = bytearray(b"[")  # the opening brackets of `unfinished`
    text: list[bytes] = []  # what has been read since the last cut
    for window, outside_strings in _windows(chunks):
        comma = outside_strings.rfind(b",")
        if comma < 0:
            _track_brackets(brackets, outside_strings)
            text.append(window)
        else:
            _track_brackets(brackets, outside_strings[:comma])
            _add_piece(unfinished, [*text, window[:comma], brackets.translate(_CLOSING)[::-1]], leftovers)
            unfinished = _last_containers(outermost, len(brackets))
            _track_brackets(brackets, outside_strings[comma:])
            text = [window[comma + 1 :]]
        yield _WORK_PER_PIECE
    _add_piece(unfinished, [*text, b"]"], leftovers)
    if len(outermost) != 1:
        raise ValueError("expected exactly one JSON value")
    return outermost[0]


def _windows(chunks: Sequence[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Yield the document in short runs, each with a copy in which the strings are blanked out."""
    in_string = after_backslash = False
    for chunk in chunks:
        for start in range(0, len(chunk), PIECE_BYTES):
            window = chunk[start : start + PIECE_BYTES]
            unescaped = b"_" + window[1:] if after_backslash else window
            if b"\\" in unescaped:
                unescaped = unescaped.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            after_backslash = unescaped.endswith(b"\\")
            characters = np.frombuffer(unescaped, np.uint8)
            # Every quote that is left switches between the inside and the outside of a string.
            inside = np.logical_xor.accumulate(characters == ord('"')) ^ in_string
            in_string = bool(inside[-1])
            yield window, (characters * ~inside).tobytes()


def _track_brackets(brackets: bytearray, outside_strings: bytes) -> None:
    """Update the stack of open brackets. Whether they match is left for orjson to check."""
    for bracket in outside_strings.translate(None, _ALL_BUT_BRACKETS):
        if bracket in b"[{":
            brackets.append(bracket)
        elif len(brackets) > 1:
            brackets.pop()
        else:
            raise ValueError("a closing bracket has no opening one")
    if len(brackets) > _MAX_DEPTH:
        raise ValueError(f"JSON may be nested at most {_MAX_DEPTH} deep")


def _add_piece(
    unfinished: list[Container], text: list[bytes | bytearray], leftovers: Leftovers | None
) -> None:
    """Decode one piece, and add its members to the containers that were open where it starts."""
    reopening = [b"[" if isinstance(container, list) else _REOPEN_OBJECT for container in unfinished]
    reopening[-1] = reopening[-1][:1]  # The cut was between two members of the innermost container.
    members: Any = orjson.loads(b"".join([*reopening, *text]))
    for container in unfinished:
        if leftovers is not None:
            leftovers.pieces.append(members)
            leftovers.continued.append(container)
        has_inner = container is not unfinished[-1]
        if isinstance(container, list) and isinstance(members, list):
            inner = members.pop(0) if has_inner else None
            container.extend(members)
        elif isinstance(container, dict) and isinstance(members, dict):
            inner = members.pop(_CONTINUED) if has_inner else None
            container.update(members)
        else:
            raise ValueError("an object repeats a key")
        members = inner


def _last_containers(outermost: list[Any], depth: int) -> list[Container]:
    """Return the containers that are open at a cut. Each is the last member of the one before."""
    containers: list[Container] = [outermost]
    while len(containers) < depth:
        parent = containers[-1]
        last = next(reversed(parent if isinstance(parent, list) else parent.values()), None)
        if not isinstance(last, list | dict):
            raise ValueError("an object repeats a key")
        containers.append(last)
    return containers


def encode_in_pieces(value: object, levels: int) -> Iterator[bytes]:
    """Encode a value as JSON, with a piece of its own for each member of its outer `levels` of containers."""
    if levels and value and isinstance(value, dict):
        for position, (key, member) in enumerate(value.items()):
            yield (b"," if position else b"{") + orjson.dumps(key) + b":"
            yield from encode_in_pieces(member, levels - 1)
        yield b"}"
    elif levels and value and isinstance(value, list):
        for position, member in enumerate(value):
            yield b"," if position else b"["
            yield from encode_in_pieces(member, levels - 1)
        yield b"]"
    else:
        yield orjson.dumps(value)
