"""Runs the Python blocks of one Markdown page as a notebook runs its cells.

Each page gets a process and an empty folder of its own, so it works only if it is whole as printed.
`python docs/tools/examples.py PAGE...` tries some pages without building the site.
"""

import contextlib
import io
import multiprocessing
import os
import re
import sys
import sysconfig
import tempfile
import textwrap
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BLOCK = re.compile(r"^( *)```i?python\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)

# Each page is forked from a process that has these, since importing takes longer than most pages.
_SLOW_IMPORTS = [
    "IPython",
    "torch",
    "torch._dynamo",
    "torch._inductor.compile_fx",
    "executorch.exir",
    "executorch.backends.xnnpack.partition.xnnpack_partitioner",
    "transformers.models.llama.modeling_llama",
]


@dataclass(frozen=True)
class Output:
    """What a block gave: the text that it printed, and the page of a viewer that it showed."""

    text: str
    viewer: str | None
    # The title of the first finding of that viewer's Document.
    finding: str = ""


class ExampleError(Exception):
    """A block raised an error."""


def run(page: Path) -> list[Output]:
    """The output of each of the page's blocks, in order."""
    if not BLOCK.search(page.read_text("utf-8")):
        return []
    # The page's process imports this module, whose folder MkDocs takes off the path again.
    if (here := str(Path(__file__).parent)) not in sys.path:
        sys.path.append(here)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_SLOW_IMPORTS)
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context) as process:
        return process.submit(_run_here, page.resolve(), folder).result()


def _run_here(page: Path, folder: str) -> list[Output]:
    import torch
    from IPython.core.interactiveshell import InteractiveShell

    os.chdir(folder)
    torch.manual_seed(0)
    shell = InteractiveShell.instance(ipython_dir=folder, colors="nocolor")
    shown: list[Any] = []

    def keep(value: Any, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Take what a block displays or ends in. `_output` describes it, with no widget."""
        shown.append(value)
        return {}, {}

    shell.display_formatter.format = keep
    shell.displayhook.write_output_prompt = lambda: None
    markdown, outputs = page.read_text("utf-8"), []
    # Reports quote this as the file of a line, where IPython's own name has a long hash.
    shell.compile.get_code_name = lambda *_: f"<cell {len(outputs) + 1}>"
    for block in BLOCK.finditer(markdown):
        printed, warned = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(warned):
            result = shell.run_cell(textwrap.dedent(block[2]))
        if not result.success:
            line = markdown.count("\n", 0, block.start()) + 1
            raise ExampleError(f"{page}:{line}\n{warned.getvalue()}{printed.getvalue()}")
        outputs.append(_output(printed.getvalue(), shown))
        shown.clear()
    return outputs


def _output(text: str, shown: list[Any]) -> Output:
    viewer, finding = None, ""
    for value in shown:
        if type(value).__module__.startswith("fxviz.") and hasattr(value, "save"):
            value.save(path := Path(".viewer.html"))
            viewer = path.read_text("utf-8")
            findings = getattr(getattr(value, "document", value), "findings", [])
            finding = findings[0].title if findings else ""
        else:
            text += f"{value!r}\n"
    # Where the site was built is of no use to its reader.
    return Output(
        text.replace(sysconfig.get_path("purelib") + os.sep, "").rstrip(), viewer, finding
    )


if __name__ == "__main__":
    failed = False
    for name in sys.argv[1:]:
        try:
            outputs = run(Path(name))
        except ExampleError as error:
            failed = True
            print(f"An example failed at {error}")
            continue
        for number, output in enumerate(outputs, 1):
            print(f"--- {name}, block {number}{', with a viewer' if output.viewer else ''}")
            print(output.text)
    sys.exit(failed)
