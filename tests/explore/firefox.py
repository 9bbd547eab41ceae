"""Just enough of Marionette to drive an ordinary Firefox, which Playwright cannot."""

import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager

PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,  # so it reaches nothing but 127.0.0.1
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.update.disabledForTesting": True,
    "app.normandy.enabled": False,
    "extensions.update.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
    "browser.download.folderList": 2,
    # Fewer processes start sooner.
    "browser.newtabpage.enabled": False,
    "browser.startup.page": 0,
    "dom.ipc.processPrelaunch.enabled": False,
    "fission.autostart": False,
}


def wait_for(find, seconds=120):
    for _ in range(seconds * 10):
        if found := find():
            return found
        time.sleep(0.1)
    raise TimeoutError


class Tab:
    """`goto` and `evaluate` are as in Playwright."""

    def __init__(self, stream):
        self.stream = stream
        self._read()
        self.send("WebDriver:NewSession")

    def _read(self):
        length = b"".join(iter(lambda: self.stream.read(1) or b":", b":"))
        return json.loads(self.stream.read(int(length)))

    def send(self, command, **fields):
        message = json.dumps([0, 1, command, fields]).encode()
        self.stream.write(b"%d:%s" % (len(message), message))
        self.stream.flush()
        _, _, error, result = self._read()
        assert not error, error
        return result.get("value")

    def goto(self, url):
        self.send("WebDriver:Navigate", url=url)

    def evaluate(self, function, argument=None):
        return self.send(
            "WebDriver:ExecuteScript", script=f"return ({function})(arguments[0])", args=[argument]
        )

    def click(self, selector):
        (element,) = self.send(
            "WebDriver:FindElement", using="css selector", value=selector
        ).values()
        self.send("WebDriver:ElementClick", id=element)


@contextmanager
def opened(program, folder):
    """A tab of a headless Firefox that keeps its profile and its downloads in `folder`."""
    preferences = PREFERENCES | {"browser.download.dir": str(folder)}
    lines = [
        f"user_pref({json.dumps(name)}, {json.dumps(value)});\n"
        for name, value in preferences.items()
    ]
    (folder / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", folder]
    environment = os.environ | {"HOME": str(folder), "MOZ_CRASHREPORTER_DISABLE": "1"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            told = folder / "MarionetteActivePort"
            port = int(wait_for(lambda: told.exists() and told.read_text()))
            with (
                socket.create_connection(("127.0.0.1", port), 120) as link,
                link.makefile("rwb") as stream,
            ):
                yield Tab(stream)
        finally:
            process.terminate()
