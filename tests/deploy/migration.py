"""An operator who runs the commands of docs/migration.md, and users who submit Jobs meanwhile."""

import asyncio
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path

import yaml

from extender.kube.client import Client
from extender.kube.errors import ApiError
from extender.kube.informer import Informer
from extender.kube.resources import JOBS
from extender.sandbox.binaries import helm_binary
from extender.sandbox.blocking import BlockingClient
from extender.values.conditions import is_true
from extender.values.objects import Json, Key
from tests.deploy.release import Release
from tests.harness import job
from tests.harness.api import Api
from tests.harness.chart import CHART, NAME, ROOT

GUIDE = (ROOT / "docs/migration.md").read_text()
_SUBMIT_SECONDS = 0.5


class Operator:
    """Has a folder with the guide's files. The charts `hami` and `kueue` are to be put there too."""

    def __init__(self, release: Release, folder: Path) -> None:
        self.folder = folder
        for name, text in re.findall(r"```yaml\n# (\S+)\n(.*?)```", GUIDE, re.DOTALL):
            (folder / name).write_text(text.replace("team-a", release.api.namespace))
        (folder / "values.yaml").write_text(yaml.dump({"webhookUrl": release.webhook_url, "replicas": 0}))
        programs = (helm_binary().parent, release.api.control_plane.bin_dir, os.defpath)
        self.variables = {
            "PATH": os.pathsep.join(map(str, programs)),
            "HOME": str(folder),
            "KUBECONFIG": str(release.api.kubeconfig),
            "OURS": f"{NAME} {CHART} -n {release.namespace} -f values.yaml",
            "HAMI": "hami ./hami -n kube-system",
            "KUEUE": "kueue ./kueue -n kueue-system",
        }
        self._release = release

    def follow(self, heading: str, *, fails: bool = False) -> None:
        """Run the commands under a heading of the guide."""
        section = GUIDE.split(f"\n### {heading}\n")[1].split("\n##")[0]
        (commands,) = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
        self.run(
            commands.replace(f"{NAME} -n kube-system", f"{NAME} -n {self._release.namespace}"), fails=fails
        )

    def run(self, commands: str, *, fails: bool = False) -> str:
        done = subprocess.run(
            ["bash", "-c", commands],
            cwd=self.folder,
            env=self.variables,
            capture_output=True,
            text=True,
            timeout=180,
            check=False,
        )
        assert bool(done.returncode) == fails, f"{commands}\n{done.stdout}{done.stderr}"
        return done.stdout


class JobStream:
    """Submits equal Jobs without pause, and follows every change to them."""

    def __init__(self, namespace: str, options: Json) -> None:
        self.accepted: set[str] = set()
        self.running: set[str] = set()
        self.most_running = 0
        self._namespace = namespace
        self._options = options

    async def run(self, client: Client) -> None:
        informer = Informer(client, JOBS, namespace=self._namespace, labelSelector="stream")
        informer.subscribe(self._on_job)
        await asyncio.gather(informer.run(), self._submit(client))

    async def _submit(self, client: Client) -> None:
        for number in count():
            obj = job(f"stream-{number}", labels={"stream": "true"}, **self._options)
            obj["metadata"]["namespace"] = self._namespace
            with suppress(ApiError):  # Its user is told of a refusal, so the Job is not lost.
                self.accepted.add((await client.create(JOBS, obj))["metadata"]["name"])
            await asyncio.sleep(_SUBMIT_SECONDS)

    def _on_job(self, key: Key, obj: Json | None) -> None:
        if obj is None or obj["spec"]["suspend"] or is_true(obj, "Complete"):
            self.running.discard(key.name)
        else:
            self.running.add(key.name)
        self.most_running = max(self.most_running, len(self.running))


@contextmanager
def job_stream(api: Api, **options: object) -> Iterator[JobStream]:
    stream = JobStream(api.namespace, options)
    with closing(BlockingClient(api.kubeconfig)) as users:
        users.start(stream.run(users.client))
        yield stream
