"""The example plug-in, taken from the manual and installed as a user would install it."""

import re
import subprocess
import sys
from pathlib import Path

PAGE = (Path(__file__).parents[1] / "docs" / "plugins.md").read_text("utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def install(folder):
    """Leaves `net.json` in `folder`, and returns the folder to put on PYTHONPATH."""
    (project := folder / "fxviz-tinynet").mkdir()
    (project / "fxviz_tinynet.py").write_text(blocks("python")[0])
    (project / "pyproject.toml").write_text(blocks("toml")[0])
    (folder / "net.json").write_text(blocks("json")[0])
    pip = [sys.executable, "-m", "pip", "install", "-q", "--disable-pip-version-check"]
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, *offline, "--target", folder / "site", project], check=True)
    return folder / "site"
