"""A loopback TCP proxy in front of the API server, for tests in which a client loses touch with it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from extender.sandbox.control_plane import ControlPlane
from extender.sandbox.processes import HOST


class Proxy:
    def __init__(self, control_plane: ControlPlane, target: Callable[[], int] | None = None) -> None:
        """`target` chooses another port than the API server's, for each connection."""
        self._run = control_plane.api.run
        self._target = target or (lambda: control_plane.api_server.port)
        self._flowing = asyncio.Event()
        self._refusing = False
        self._writers: set[asyncio.StreamWriter] = set()
        self.port = port = control_plane.workspace.free_port()
        self._server = self._run(asyncio.start_server(self._serve, HOST, port))
        self.kubeconfig = control_plane.write_kubeconfig(f"proxy-{port}", port=port)
        self.resume()

    def pause(self) -> None:
        """Connections stay open, and their bytes wait for `resume`."""
        self._run(self._switch(flowing=False, refusing=False))

    def cut(self) -> None:
        """Connections drop, bytes that waited are lost, and new connections drop too until `resume`."""
        self._run(self._switch(flowing=True, refusing=True))

    def resume(self) -> None:
        self._run(self._switch(flowing=True, refusing=False))

    def close(self) -> None:
        self.cut()
        self._server.get_loop().call_soon_threadsafe(self._server.close)

    async def _switch(self, *, flowing: bool, refusing: bool) -> None:
        self._refusing = refusing
        for writer in self._writers if refusing else ():
            writer.transport.abort()
        if flowing:
            self._flowing.set()
        else:
            self._flowing.clear()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writers = {writer}
        with suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection(HOST, self._target())
            writers.add(far_writer)
            if not self._refusing:
                self._writers |= writers
                await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))
        self._writers -= writers
        for each in writers:
            each.close()

    async def _pump(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while chunk := await reader.read(2**16):
                await self._flowing.wait()
                if writer.is_closing():
                    break
                writer.write(chunk)
                await writer.drain()
        writer.close()
