"""A page shows all of a file that release 0.1 saved."""

from pathlib import Path

import pytest
from release_views import CHECKS

import fxviz

SAMPLES = Path(__file__).parents[1] / "samples" / "0.1"


@pytest.mark.parametrize("name", CHECKS)
def test_a_file_of_the_first_release_opens_whole(name, open_page):
    CHECKS[name](open_page(fxviz.load(SAMPLES / f"{name}.fxviz")))
