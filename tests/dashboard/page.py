"""Starting `vgpu-extender dashboard`, and using its page as a person would."""

import sys

from selenium.webdriver import ActionChains

from extender.sandbox.processes import HOST
from tests.harness.waiting import TIMEOUT, until


class Page:
    """A dashboard's process, and its page in the browser."""

    def __init__(self, browser, workspace, kubeconfig, *flags):
        self.browser, self.port = browser, workspace.free_port()
        flags = [*flags, f"--kubeconfig={kubeconfig}", f"--listen={HOST}:{self.port}"]
        self.process = workspace.process("dashboard", [sys.executable, "-m", "extender", "dashboard", *flags])
        self.url = f"http://{HOST}:{self.port}/"
        self.process.spawn()
        self.process.wait_until(lambda: self.url in self.process.log(), timeout=300)

    def open(self):
        self.browser.get(self.url)
        self.shows("#connection", "Live")

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        """The words of each visible match. It is one call, since the page may be redrawn between two."""
        script = (
            "return [...document.querySelectorAll(arguments[0])].filter((each) => each.checkVisibility())"
        )
        found = self.browser.execute_script(f"{script}.map((each) => each.innerText)", selector)
        return [" ".join(text.split()) for text in found]

    def shows(self, selector, *wanted, timeout=TIMEOUT):
        def has_all():
            text = " ".join(self.texts(selector))
            assert all(each in text for each in wanted), text
            return text

        return until(has_all, timeout)

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def point_at_first_card(self):
        box = self.find("#map")
        x, y = 14 - box.size["width"] // 2, 60 - box.size["height"] // 2
        return ActionChains(self.browser).move_to_element_with_offset(box, x, y)

    def colours_of_first_card(self):
        """The distinct pixels down the middle of it, as #rrggbb."""
        script = "return [...arguments[0].getContext('2d').getImageData(14, 48, 1, 28).data]"
        pixels = bytes(self.browser.execute_script(script, self.find("#map canvas")))
        return {f"#{pixels[at : at + 3].hex()}" for at in range(0, len(pixels), 4)}

    def colour(self, name):
        return self.browser.execute_script(
            f"return getComputedStyle(document.body).getPropertyValue('--{name}')"
        )
