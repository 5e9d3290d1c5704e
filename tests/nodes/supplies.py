"""What is prepared on the machine and handed to the tests, which can fetch nothing themselves."""

import os
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from extender.sandbox.binaries import control_plane_binaries, helm_binary
from extender.sandbox.errors import SandboxError
from tests.nodes import images, packages

_VARIABLE = "VGPU_EXTENDER_NODE_SUPPLIES"


class Supplies(BaseModel):
    """Where the programs, the images and the released commit's files are."""

    kubernetes: Path
    helm: Path
    programs: Path
    released_source: Path
    images: dict[str, Path]

    @classmethod
    def prepare(cls) -> Self:
        """Install, fetch and build whatever is not there yet."""
        kubernetes = control_plane_binaries()
        if not (kubernetes / "kubelet").exists():
            raise SandboxError(f"{kubernetes} lacks the kubelet")
        packages.install_tools()
        programs = packages.node_programs()
        return cls(
            kubernetes=kubernetes,
            helm=helm_binary(),
            programs=programs,
            released_source=images.released_source(),
            images=images.build_all(programs, kubernetes),
        )

    @classmethod
    def from_environment(cls) -> Self:
        return cls.model_validate_json(os.environ[_VARIABLE])

    def as_environment(self) -> dict[str, str]:
        return {_VARIABLE: self.model_dump_json()}
