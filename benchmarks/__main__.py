"""python -m benchmarks [suite ...]"""

import argparse
import importlib
import pkgutil
import time
import traceback

from . import report, suites
from .browser import chromium
from .figures import Limits, progress
from .places import PEERS_PYTHON


def main() -> int:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(known)}; all by default")
    parser.add_argument("--runs", type=int, default=Limits.runs, help="runs in each median")
    parser.add_argument("--cap", type=float, default=Limits.cap, help="seconds for one page")
    options = parser.parse_args()
    if unknown := [name for name in options.suites if name not in known]:
        parser.error(f"there is no suite {unknown[0]}. Choose from {', '.join(known)}.")
    if options.runs < 1 or options.cap <= 0:
        parser.error("--runs and --cap must be above zero.")
    if not PEERS_PYTHON.exists():
        parser.error("the peers are not installed. Run `make bench`, which installs them.")

    start, broken = time.perf_counter(), []
    with chromium(Limits(runs=options.runs, cap=options.cap)) as browser:
        rows = [report.Row("An empty page", browser.empty()["painted"])]
        for name in options.suites or known:
            progress(f"{name}:")
            try:
                rows.extend(importlib.import_module(f"{suites.__name__}.{name}").rows(browser))
            except Exception:
                # Minutes of figures from the other suites are still worth printing.
                traceback.print_exc()
                broken.append(name)
        print(report.table(rows), report.setting(browser.version, browser.limits), sep="\n\n")
    progress(f"Took {time.perf_counter() - start:.0f} s.")
    if broken:
        progress(f"Stopped early: {', '.join(broken)}.")
    return 1 if broken else 0


raise SystemExit(main())
