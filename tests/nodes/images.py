"""The images that the nodes run, built as archives. Nothing is pulled from an image registry."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import yaml

from extender.sandbox.binaries import KUBERNETES_VERSION
from tests.harness.chart import CHART, ROOT
from tests.nodes.cache import cached
from tests.nodes.commands import run
from tests.nodes.packages import search_path
from tests.nodes.prerequisites import RELEASED

EXTENDER = "localhost/vgpu-extender"
CURRENT = "current"  # The tag of the working tree's image. That of the released one is its commit.
PAUSE = "localhost/pause:1"
SHELL = "localhost/shell:1"

_BASE = "localhost/base:1"
_BASE_PACKAGES = "python3,python3-venv,python3-pip,python-is-python3,ca-certificates,libstdc++6"
_ARCHIVE = "image.tar"
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
# Whatever a build mounts or starts ends with it, and it ends with us.
_APART = ("setpriv", "--pdeathsig=KILL", "unshare", "--mount", "--pid", "--kill-child", "--mount-proc")


def released_source() -> Path:
    """Return a folder with the files of the released commit."""

    def export(folder: Path) -> None:
        with tempfile.NamedTemporaryFile() as archive:
            run("git", "-C", ROOT, "archive", f"--output={archive.name}", RELEASED)
            run("tar", "--extract", f"--file={archive.name}", f"--directory={folder}")

    return cached("released-source", RELEASED, export)


def build_all(programs: Path, kubernetes: Path) -> dict[str, Path]:
    """Build the images that the cache lacks, and return every archive under a short name."""
    base = _base()
    catatonit, busybox = (shutil.which(name, path=search_path(programs)) for name in ("catatonit", "busybox"))
    scheduler = yaml.safe_load((CHART / "values.yaml").read_text())["kubeScheduler"]["image"]["repository"]
    return {
        "pause": _of_files("pause", PAUSE, {"/pause": catatonit}, 'ENTRYPOINT ["/pause", "-P"]'),
        "shell": _of_files(
            "shell", SHELL, {"/bin/busybox": busybox}, 'RUN ["/bin/busybox", "--install", "-s", "/bin"]'
        ),
        # It has the name that the chart chooses by itself. conda-forge's build needs the loader.
        "kube-scheduler": _of_files(
            "kube-scheduler",
            f"{scheduler}:v{KUBERNETES_VERSION}",
            {
                "/bin/kube-scheduler": kubernetes / "kube-scheduler",
                "/lib64/ld-linux-x86-64.so.2": "/lib64/ld-linux-x86-64.so.2",
            },
        ),
        CURRENT: _extender(CURRENT, ROOT, base),
        RELEASED: _extender(RELEASED, released_source(), base),
    }


def _base() -> Path:
    """Build a stand-in for the Dockerfile's Python image, from Debian's packages."""

    def make(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as name:
            context = Path(name)
            unwanted = [f"--dpkgopt=path-exclude=/usr/share/{each}/*" for each in ("doc", "man", "locale")]
            options = ["--mode=root", "--variant=essential", f"--include={_BASE_PACKAGES}", *unwanted]
            run(*_APART, "mmdebstrap", *options, "bookworm", context / "root.tar")
            (context / "Dockerfile").write_text(
                "FROM scratch\nADD root.tar /\nENV PATH=/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8\n"
            )
            _build(context, _BASE, folder)

    return cached("base-image", _digest([], _BASE_PACKAGES), make) / _ARCHIVE


def _extender(tag: str, source: Path, base: Path) -> Path:
    """Build the project's Dockerfile as it is."""
    inputs = [source / name for name in ("Dockerfile", ".dockerignore", "pyproject.toml", "constraints.txt")]
    inputs += [source / "README.md", *sorted((source / "extender").rglob("*"))]
    files = [each for each in inputs if each.is_file() and "__pycache__" not in each.parts]
    version = _digest(files, base.parent.name, *(str(each.relative_to(source)) for each in files))
    # pip trusts what the machine trusts, which matters behind a proxy. The file is in no layer.
    options = [f"--build-arg=BASE=docker-archive:{base}", f"--volume={_CERTIFICATES}:{_CERTIFICATES}:ro"]

    def make(folder: Path) -> None:
        _build(source, f"{EXTENDER}:{tag}", folder, options)

    return cached(f"{tag}-image", version, make) / _ARCHIVE


def _of_files(name: str, reference: str, files: dict[str, Path | str], instruction: str = "") -> Path:
    """Build an image that has only the files given, each by its path in the image."""

    def make(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as context:
            for inside, source in files.items():
                target = Path(context, "root" + inside)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, target)
            Path(context, "Dockerfile").write_text(f"FROM scratch\nCOPY root /\nENV PATH=/bin\n{instruction}")
            _build(Path(context), reference, folder)

    version = _digest(map(Path, files.values()), reference, instruction, *files)
    return cached(f"{name}-image", version, make) / _ARCHIVE


def _build(context: Path, reference: str, folder: Path, options: Sequence[str] = ()) -> None:
    """Build a Dockerfile into an archive in the folder, with an image store that is thrown away."""
    store, archive = folder / "store", folder / _ARCHIVE
    buildah = [*_APART, "buildah", f"--root={store}/root", f"--runroot={store}/run", "--storage-driver=vfs"]
    run(*buildah, "build", "--isolation=chroot", f"--tag={reference}", *options, context)
    run(*buildah, "push", reference, f"docker-archive:{archive}:{reference}")
    shutil.rmtree(store)
    archive.chmod(0o644)


def _digest(files: Iterable[Path], *words: str) -> str:
    digest = hashlib.sha256(repr(words).encode())
    for file in files:
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()[:16]
