"""Files that release 0.1 saved hold all that they held then."""

import json
from pathlib import Path

import pytest
from release_facts import facts

import fxviz

SAMPLES = Path(__file__).parents[1] / "samples" / "0.1"
FACTS = json.loads((SAMPLES / "facts.json").read_text("utf-8"))


@pytest.mark.parametrize("name", FACTS)
def test_a_file_of_the_first_release_opens_whole_and_survives_another_save(name, tmp_path):
    fxviz.load(SAMPLES / f"{name}.fxviz").save(tmp_path / "again.fxviz")
    for path in (SAMPLES / f"{name}.fxviz", tmp_path / "again.fxviz"):
        assert facts(fxviz.load(path)) == FACTS[name]
