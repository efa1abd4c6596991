"""A running console, and headless Chromium on its pages."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

from playwright.sync_api import ConsoleMessage, Locator, Page, expect, sync_playwright

from compatibility.clients.client import TIMEOUT
from compatibility.support.broker import environment_with
from harness.workspace import CACHE, apt_install

SCREENSHOTS = CACHE / "console"
WIDTH = 1024


class Commands:
    """Runs corelog's client commands against one cluster."""

    def __init__(self, binary: Path, bootstrap: str) -> None:
        self.binary, self.bootstrap = binary, bootstrap

    def line(self, words: tuple[str, ...]) -> list[str]:
        return [str(self.binary), *words, "--bootstrap", self.bootstrap]

    def run(self, *words: str, given: str = "") -> str:
        return subprocess.check_output(
            self.line(words), input=given, text=True, env=environment_with({}), timeout=TIMEOUT
        )

    @contextmanager
    def running(self, *words: str) -> Iterator["subprocess.Popen[str]"]:
        output = subprocess.PIPE if words[0] == "console" else subprocess.DEVNULL
        command, environment = self.line(words), environment_with({})
        with subprocess.Popen(command, stdout=output, text=True, env=environment) as process:
            try:
                yield process
            finally:
                process.kill()


class Console:
    def __init__(self, page: Page, process: "subprocess.Popen[str]", commands: Commands) -> None:
        assert process.stdout
        self.page, self.process, self.commands = page, process, commands
        self.url = process.stdout.readline().strip()
        self.main = page.locator("main")
        # Scripts that have failed or have been injected, and requests to elsewhere.
        self.faults: list[str] = []
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("dialog", lambda dialog: self.faults.append(f"a dialog: {dialog.message}"))
        page.on("console", self.note)
        page.on("request", lambda it: self.note_request(it.url))

    def note(self, message: ConsoleMessage) -> None:
        if "Content Security Policy" in message.text:
            self.faults.append(message.text)

    def note_request(self, url: str) -> None:
        if not url.startswith(self.url):
            self.faults.append(f"a request to {url}")

    def open(self, path: str, **query: object) -> None:
        self.page.goto(f"{self.url}{path}?{urlencode(query)}")

    def click(self, name: str) -> None:
        link = self.main.get_by_role("link", name=name, exact=True)
        link.or_(self.main.get_by_role("button", name=name, exact=True)).first.click()

    def fill(self, **fields: str) -> None:
        for name, text in fields.items():
            self.main.locator(f"[name='{name}']:not([type=hidden])").first.fill(text)

    def shows(self, *texts: str) -> None:
        for text in texts:
            expect(self.main).to_contain_text(text, use_inner_text=True)

    def rows(self, within: str) -> Locator:
        return self.page.locator(f"{within} tbody tr")

    def photograph(self, name: str) -> None:
        """Also checks that the page fits its window."""
        SCREENSHOTS.mkdir(exist_ok=True)
        self.page.screenshot(path=SCREENSHOTS / f"{name}.png", full_page=True, caret="initial")
        width = self.page.locator("html").evaluate("it => it.scrollWidth")
        assert width <= WIDTH, f"{name} is {width} pixels wide"


@contextmanager
def console(commands: Commands, *flags: str) -> Iterator[Console]:
    apt_install("chromium")
    expect.set_options(timeout=TIMEOUT * 1000)
    with sync_playwright() as playwright, commands.running("console", *flags) as process:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 720})
        running = Console(page, process, commands)
        yield running
        assert not running.faults, running.faults
