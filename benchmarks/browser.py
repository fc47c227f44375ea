"""Times a page by its own clock, in a fresh browser context for each run."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from playwright import sync_api

from .figures import Failed, Figure, Figures, Limits, medians, progress
from .places import HERE, use_test_code
from .sites import Site, serve

_PROBES = HERE / "probes"
_PREFIX = "benchmark:"
_EMPTY = Site("An empty page", ("empty",), (("/", _PROBES / "empty.html"),))


class Browser:
    def __init__(self, launch: Callable[[], sync_api.Browser], limits: Limits) -> None:
        self.limits = limits
        self.version = ""
        self._launch = launch
        self._measured: dict[Site, Figures] = {}

    def empty(self) -> Figures:
        return self.measure(_EMPTY)

    def measure(self, site: Site) -> Figures:
        """Medians of what the site's probes report, and on Linux of the page's peak `memory`.

        Suites that ask about the same site share one measurement.
        """
        if site not in self._measured:
            # After a large WebGL page is closed, its browser can stall any page for a minute.
            with serve(site) as origin, self._launch() as chromium:
                self.version = chromium.version
                figures = medians(lambda: self._visit(chromium, site, origin), self.limits)
            self._measured[site] = figures
            told = ", ".join(f"{name} {figure}" for name, figure in figures.items())
            progress(f"  {site.name}{''.join(site.address.partition('#')[1:])}: {told}")
        return self._measured[site]

    @contextlib.contextmanager
    def visits(self) -> Iterator[Callable[[Site], Figures]]:
        """Yields a function that measures one visit, for a suite whose pages take turns."""

        def visit(site: Site) -> Figures:
            with serve(site) as origin:
                return self._visit(chromium, site, origin)

        with self._launch() as chromium:
            yield visit

    def _visit(self, chromium: sync_api.Browser, site: Site, origin: str) -> Figures:
        others = _renderers(chromium)
        # Routes do not see preconnects. Those go to the local server, as a proxy that refuses.
        proxy: Any = {"server": origin, "bypass": "127.0.0.1"}
        viewport: Any = {"width": 1280, "height": 800}
        with chromium.new_context(viewport=viewport, proxy=proxy) as context:
            context.route(re.compile(f"^(?!(blob:)?{re.escape(origin)}/)"), lambda r: r.abort())
            scripts = [(_PROBES / f"{name}.js").read_text() for name in ("clock", *site.probes)]
            context.add_init_script("\n".join(scripts))
            figures = self._listen(context.new_page(), origin + site.address)
            if peaks := [_peak_memory(pid) for pid in _renderers(chromium) - others]:
                figures |= {"memory": Figure(max(peaks), "B")} if any(peaks) else {}
        return figures

    def _listen(self, page: sync_api.Page, url: str) -> Figures:
        # The console reaches us even from a page whose main thread then stays busy.
        figures: Figures = {}
        started: dict[str, float] = {}
        errors: list[str] = []

        def hear(message: sync_api.ConsoleMessage) -> bool:
            if not message.text.startswith(_PREFIX):
                return False
            event, name, value = json.loads(message.text.removeprefix(_PREFIX))
            if event == "start":
                started[name] = value / 1000
            elif event == "figure":
                figures[name] = Figure(value / 1000)
            elif event == "fail":
                errors.append(value)
            return event in ("done", "fail")

        try:
            with page.expect_console_message(hear, timeout=self.limits.cap * 1000):
                page.goto(url, wait_until="commit")
        except sync_api.TimeoutError:
            for name, start in started.items():
                figures.setdefault(name, Figure(max(self.limits.cap - start, 0), capped=True))
        except sync_api.Error as error:
            raise Failed(error.message) from error
        if errors or not figures:
            raise Failed(errors[0] if errors else "the page never began on the graph")
        return figures


def _renderers(chromium: sync_api.Browser) -> set[int]:
    processes = chromium.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    return {process["id"] for process in processes if process["type"] == "renderer"}


def _peak_memory(pid: int) -> int:
    """The process's peak resident bytes, which cover its workers and canvases too."""
    with contextlib.suppress(OSError):
        if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(peak[1]) * 1024
    return 0


@contextlib.contextmanager
def chromium(limits: Limits) -> Iterator[Browser]:
    use_test_code()
    from driving import launch

    with sync_api.sync_playwright() as playwright:
        yield Browser(lambda: launch(playwright, prefers_shell=False), limits)
