"""The plugin's side of the kubelet's gRPC API."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import grpc

from extender.kube.errors import ApiError
from extender.sandbox import hami
from tests.nodes.plugin import messages
from tests.nodes.plugin.allocator import AllocateError, Allocator

_SOCKET = "cards.sock"


class PluginServer:
    """Serves an allocator in a kubelet's folder of plugins, and registers again when the kubelet restarts."""

    def __init__(self, allocator: Allocator, folder: Path) -> None:
        self._allocator = allocator
        self._folder = folder
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_serving, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _keep_serving(self) -> None:
        while not self._closing.wait(0.2):
            if (self._folder / "kubelet.sock").exists():
                with suppress(grpc.RpcError):  # The kubelet does not listen yet.
                    self._serve()

    def _serve(self) -> None:
        """Serve until the socket is gone. A kubelet that starts deletes the socket of every plugin."""
        server = grpc.server(ThreadPoolExecutor(4), [self._handlers()])
        server.add_insecure_port(f"unix://{self._folder / _SOCKET}")
        server.start()
        try:
            self._register()
            while (self._folder / _SOCKET).exists() and not self._closing.wait(0.2):
                pass
        finally:
            server.stop(grace=None).wait()

    def _register(self) -> None:
        request = messages.RegisterRequest(
            version=messages.VERSION, endpoint=_SOCKET, resource_name=hami.NVIDIA.count_resource
        )
        with grpc.insecure_channel(f"unix://{self._folder / 'kubelet.sock'}") as channel:
            method = f"/{messages.VERSION}.Registration/Register"
            channel.unary_unary(method, messages.RegisterRequest.serialize)(request, timeout=30)

    def _handlers(self) -> grpc.GenericRpcHandler:
        unary, stream = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
        methods = {
            "GetDevicePluginOptions": unary(self._options, None, messages.Options.serialize),
            "ListAndWatch": stream(self._list_and_watch, None, messages.DeviceList.serialize),
            "GetPreferredAllocation": unary(
                self._prefer,
                messages.PreferredAllocationRequest.deserialize,
                messages.PreferredAllocationResponse.serialize,
            ),
            "Allocate": unary(
                self._allocate, messages.AllocateRequest.deserialize, messages.AllocateResponse.serialize
            ),
        }
        return grpc.method_handlers_generic_handler(f"{messages.VERSION}.DevicePlugin", methods)

    def _options(self, _request, _context) -> messages.Options:
        # HAMi's plugin always offers it. Its setting decides only whether Allocate follows the kubelet.
        return messages.Options(get_preferred_allocation_available=True)

    def _list_and_watch(self, _request, context) -> Iterator[messages.DeviceList]:
        ended = threading.Event()
        if context.add_callback(ended.set):
            devices = [messages.Device(id=each, health="Healthy") for each in self._allocator.device_ids]
            yield messages.DeviceList(devices=devices)
            self._allocator.listings += 1
            ended.wait()

    def _prefer(self, request, _context) -> messages.PreferredAllocationResponse:
        (choice,) = request.containers  # The kubelet asks about one container at a time.
        ids = self._allocator.prefer(list(choice.available), list(choice.must_include), choice.size)
        return messages.PreferredAllocationResponse(containers=[messages.DeviceIds(ids=ids)] if ids else [])

    def _allocate(self, request, context) -> messages.AllocateResponse:
        (devices,) = request.containers
        try:
            variables = self._allocator.allocate(list(devices.ids))
        except (AllocateError, ApiError) as error:
            context.abort(grpc.StatusCode.UNKNOWN, str(error))
        return messages.AllocateResponse(containers=[messages.Environment(variables=variables)])
