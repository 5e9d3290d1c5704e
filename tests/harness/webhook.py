"""Another party's mutating webhook for pods, served from a thread of the test."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from extender.kube.resources import MUTATING_WEBHOOKS, PODS
from extender.manifests.registration import rule
from extender.sandbox.processes import HOST
from extender.webhooks.certificates import bundle, renewed, serving_pair
from tests.harness.builders import pod
from tests.harness.waiting import until

_PROBE = "probe"


class RefusedError(Exception):
    """Raise it from `answer` to deny the pod."""


@contextmanager
def foreign_webhook(api, answer):
    """Have the API server call `answer(request)` for each new pod. It returns a JSON patch, or None."""
    probed = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            response = {"uid": request["uid"], "allowed": True}
            try:
                if request.get("name") == _PROBE:
                    probed.set()
                elif patch := answer(request):
                    response |= {"patchType": "JSONPatch", "patch": _base64(json.dumps(patch).encode())}
            except RefusedError as error:
                response |= {"allowed": False, "status": {"message": str(error)}}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(review | {"response": response}).encode())

    authorities = renewed([], datetime.now(UTC))
    certificate = api.control_plane.workspace.folder / "foreign-webhook.pem"
    certificate.write_bytes(serving_pair(authorities, [HOST], datetime.now(UTC)).pem())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            registration = api.create(MUTATING_WEBHOOKS, _registration(api, server.server_port, authorities))
            probe = pod(_PROBE, scheduler="none")
            path = PODS.path(api.key("")) + "?dryRun=All"
            until(
                lambda: (
                    api.kubectl("create", "--raw", path, "-f", "-", stdin=json.dumps(probe))
                    and probed.is_set()
                )
            )
            yield
            api.delete(registration)
        finally:
            server.shutdown()


def _registration(api, port, authorities):
    webhook = {
        "name": "pods.example.com",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": f"https://{HOST}:{port}/", "caBundle": _base64(bundle(authorities))},
        "rules": [rule("v1", ["pods"])],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": api.namespace}},
        "sideEffects": "None",
        "timeoutSeconds": 30,
    }
    return {"metadata": {"name": api.namespace}, "webhooks": [webhook]}


def _base64(data):
    return base64.b64encode(data).decode()
