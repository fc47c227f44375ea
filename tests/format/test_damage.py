"""A damaged file of any binary format gives a Document that can be saved, or our own error."""

import random
import zipfile
from pathlib import Path

import models
import pytest
import torch

import fxviz


@pytest.fixture(scope="module")
def folder(tmp_path_factory, lower):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    folder, program = tmp_path_factory.mktemp("whole"), torch.export.export(*models.small())
    torch.export.save(program, folder / "a.pt2")
    partitioner = [XnnpackPartitioner()]
    edge = to_edge_transform_and_lower(program, partitioner=partitioner, generate_etrecord=True)
    (emitted := edge.to_executorch()).save(str(folder / "a.pte"))
    emitted.get_etrecord().save(folder / "a.etrecord")
    (folder / "a.fxviz").write_bytes(
        (Path(__file__).parents[1] / "samples/format-1.fxviz").read_bytes()
    )
    return folder


def corrupted(data, chance):
    """Digits for digits too, since JSON survives that and its meaning does not."""
    data = bytearray(data)
    digits = [at for at, byte in enumerate(data[:30000]) if 48 <= byte < 58]
    for _ in range(3 if data else 0):
        if digits and chance.random() < 0.7:
            data[chance.choice(digits)] = chance.randrange(48, 58)
        else:
            data[chance.randrange(len(data))] = chance.randrange(256)
    return bytes(data)


@pytest.mark.parametrize("name", ["a.fxviz", "a.pt2", "a.pte", "a.etrecord"])
def test_corruption_gives_a_document_or_names_the_file(name, folder, tmp_path):
    chance, path, refused = random.Random(0), tmp_path / name, 0
    for attempt in range(60):
        if attempt % 2 and zipfile.is_zipfile(folder / name):  # Past the zip's own checksums.
            with zipfile.ZipFile(folder / name) as whole, zipfile.ZipFile(path, "w") as damaged:
                for member in whole.namelist():
                    data = whole.read(member)
                    hit = data.startswith(b"{") and chance.random() < 0.5
                    damaged.writestr(member, corrupted(data, chance) if hit else data)
        else:
            path.write_bytes(corrupted((folder / name).read_bytes(), chance))
        try:
            fxviz.load(path).save(tmp_path / "again.fxviz")
        except fxviz.FxvizError as error:
            assert name in str(error)
            refused += 1
    assert refused
