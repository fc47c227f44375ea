"""MkDocs calls these. They run every example, and put its output and live viewer under it."""

import html
import re
import textwrap
from pathlib import Path

import examples
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page
from mkdocs.utils import get_relative_url, write_file

ROOT = Path(__file__).parents[2]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    # Search needs this where the site is read from disk. The theme would fetch it from a CDN.
    shim = ROOT / "node_modules" / "iframe-worker" / "shim" / "index.js"
    files.append(File.generated(config, "assets/iframe-worker.js", abs_src_path=str(shim)))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    try:
        outputs = enumerate(examples.run(Path(config.docs_dir, page.file.src_uri)), 1)
    except examples.ExampleError as error:
        raise PluginError(f"An example failed at {error}") from None

    def with_output(block: re.Match[str]) -> str:
        number, output = next(outputs)
        parts = []
        if output.text:
            parts.append(f"````{{ .text .output }}\n{output.text}\n````")
        if output.viewer:
            place = f"viewers/{page.file.src_uri.removesuffix('.md')}-{number}.html"
            write_file(output.viewer.encode(), str(Path(config.site_dir, place)))
            url = get_relative_url(place, page.url)
            title = html.escape(f"Viewer. {output.finding}".strip())
            parts.append(
                f'<iframe class="viewer" title="{title}" src="{url}" allow="fullscreen"></iframe>'
                f'<p class="caption">This viewer is live. <a href="{url}">Open it alone</a>.</p>'
            )
        return "\n\n".join([block[0], *(textwrap.indent(part, block[1]) for part in parts)])

    return examples.BLOCK.sub(with_output, markdown)
