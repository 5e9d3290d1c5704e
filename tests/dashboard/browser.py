"""Headless Firefox, fetched once from conda-forge, which can reach nothing but loopback."""

import os
import socket
from contextlib import closing, contextmanager

from selenium import webdriver

from extender.sandbox.binaries import cached_programs
from extender.sandbox.probes import answers
from extender.sandbox.processes import HOST, Workspace

# conda-forge's Firefox does not declare the libraries that it loads. GTK brings fonts too.
_PACKAGES = ["firefox=157", "geckodriver", "gtk3", "alsa-lib", "dbus", "xorg-libxtst"]

# geckodriver turns off updates, telemetry and the like. These are the calls that it leaves on.
_NO_BACKGROUND_CALLS = {
    "app.normandy.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.provider.mozilla.updateURL": "",
    "dom.push.connection.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
}


@contextmanager
def firefox(width=1440, height=1000):
    """A Selenium driver. The browser is in a Workspace, so it cannot outlive this process."""
    programs = cached_programs("firefox-157", _PACKAGES)
    with closing(Workspace()) as workspace, socket.socket() as dead_end:
        dead_end.bind((HOST, 0))  # It never listens. As the proxy, it refuses any call that is left.
        options = webdriver.FirefoxOptions()
        options.binary_location = str(programs / "FirefoxApp/firefox")
        for argument in ("--headless", f"--width={width}", f"--height={height}"):
            options.add_argument(argument)
        for name, value in (_NO_BACKGROUND_CALLS | _proxy_at(dead_end.getsockname()[1])).items():
            options.set_preference(name, value)

        port = workspace.free_port()
        environment = [
            f"HOME={workspace.folder}",
            f"TMPDIR={workspace.folder}",
            f"PATH={os.defpath}",
            f"LD_LIBRARY_PATH={programs.parent / 'lib'}",
            f"FONTCONFIG_PATH={programs.parent / 'etc/fonts'}",
            "MOZ_REMOTE_SETTINGS_DEVTOOLS=1",  # Without it, Firefox ignores `services.settings.server`.
        ]
        command = ["env", "-i", *environment, programs / "geckodriver", f"--host={HOST}", f"--port={port}"]
        geckodriver = workspace.process("geckodriver", command)
        geckodriver.spawn()
        geckodriver.wait_until(lambda: answers(port, "/status"))
        with webdriver.Remote(f"http://{HOST}:{port}", options=options) as driver:
            yield driver


def _proxy_at(port):
    """Firefox sends everything but calls to loopback through this proxy."""
    return {
        "network.proxy.type": 1,
        "network.proxy.http": HOST,
        "network.proxy.http_port": port,
        "network.proxy.ssl": HOST,
        "network.proxy.ssl_port": port,
        "network.proxy.failover_direct": False,
        "network.proxy.allow_bypass": False,
    }
