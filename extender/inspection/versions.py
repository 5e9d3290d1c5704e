"""Versions of the API server and of images."""

import re

from extender.kube.client import Client


async def server_version(client: Client) -> str:
    return str((await client.call("GET", "/version"))["gitVersion"])


def tag_of(image: str) -> str:
    """Return an image's tag, or "" if it has none."""
    return image.partition("@")[0].rpartition("/")[2].partition(":")[2]


def minor_of(version: str) -> int | None:
    """Return the 34 of v1.34.3-eks-1, or None if the text is no version."""
    found = re.match(r"v?\d+\.(\d+)", version)
    return int(found[1]) if found else None
