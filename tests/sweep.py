"""Tries fxviz on many architectures, and prints a table. This is `make zoo`.

Each model is drawn by default, and captured by running. `to_fx()` of the run must give the model's
own result, or the Document must warn. Neither look may change the model or its inputs, or give
a finding above `info`. `graph.modules()` must give torch's own counts for every module.
"""

import argparse
import contextlib
import copy
import logging
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import architectures
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

import fxviz

REQUIRED_SHARE = 0.97
# FlopCounterMode gives these no FLOPs, so a module that holds one is not compared.
UNCOUNTED = {
    "_grouped_mm",
    "grouped_mm",
    "addbmm",
    "bilinear",
    "linalg_vecdot",
    "lstm",
    "mv",
    "dot",
}


def contents(value: Any, path: str = "", above: tuple[int, ...] = ()) -> dict[str, Any]:
    """Everything inside a value, by its path. Objects, such as a cache or a module, are opened."""
    if isinstance(value, torch.Tensor):
        return {path: value.detach().clone()}
    if isinstance(value, bool | int | float | str | torch.dtype | torch.device | None):
        return {path: repr(value)}
    parts = {}
    if id(value) in above:
        pass
    elif isinstance(value, Mapping):
        parts = value
    elif isinstance(value, list | tuple):
        parts = dict(enumerate(value))
    elif isinstance(value, torch.nn.Module) or not callable(value):
        parts = getattr(value, "__dict__", {})
    found = {path: type(value).__name__}
    for key, part in parts.items():
        found |= contents(part, f"{path}.{key}", (*above, id(value)))
    return found


def difference(actual: dict[str, Any], expected: dict[str, Any], tolerance: float = 0) -> str:
    """Name the first place where two `contents` differ, or return nothing if they agree."""
    for path in expected | actual:
        one, other = actual.get(path, "missing"), expected.get(path, "missing")
        if isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor):
            try:
                torch.testing.assert_close(
                    one, other, rtol=tolerance, atol=tolerance, equal_nan=True
                )
            except AssertionError as error:
                return f"{path}: {' '.join(str(error).split())}"
        elif type(one) is not type(other) or one != other:
            return f"{path}: {one!s:.40}, not {other!s:.40}"
    return ""


def _state(model: torch.nn.Module, inputs: Any) -> dict[str, Any]:
    weights = {
        name: (id(weight), weight.requires_grad, weight.grad)
        for name, weight in model.named_parameters()
    }
    return contents(
        {"model": model, "weights": weights, "inputs": inputs, "random": torch.get_rng_state()}
    )


def _holds(outer: str, inner: str) -> bool:
    return not outer or f"{inner}.".startswith(f"{outer}.")


@dataclass
class Trial:
    """One model, and what has been found about it."""

    model: torch.nn.Module
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)

    def draw(self, capture: str) -> fxviz.Document:
        """Load the model and paint it. A change that this leaves behind is a fault."""
        before = _state(self.model, (self.args, self.kwargs))
        document = fxviz.load(self.model, self.args, example_kwargs=self.kwargs, capture=capture)
        with tempfile.TemporaryDirectory() as folder:
            document.save(path := Path(folder, "picture.svg"))
            labels = ElementTree.parse(path).findall(".//{*}text")
        if len(labels) < 3:
            self.faults.append(f"{capture} drew a picture with {len(labels)} labels")
        if changed := difference(_state(self.model, (self.args, self.kwargs)), before):
            self.faults.append(f"{capture} changed {changed}")
        for finding in document.findings:
            if finding.severity != "info":
                self.faults.append(f"{capture} gave a false {finding.severity}: {finding.title}")
        self.check_modules(document.graphs[0], capture)
        return document

    @cached_property
    def flops(self) -> dict[str, int]:
        """Torch's FLOPs for each module that was called, with those of the modules inside it."""
        model, own = copy.deepcopy(self.model), Counter[str]()
        stack, counter = [""], FlopCounterMode(display=False)

        def settle() -> None:
            own[stack[-1]] += counter.get_total_flops() - own.total()

        # The counter's own table gives a module's work to its caller, and not to its parent.
        for path, module in model.named_modules():
            module.register_forward_pre_hook(lambda *_, path=path: settle() or stack.append(path))
            module.register_forward_hook(lambda *_: settle() or stack.__delitem__(-1))
        # It has no count for fused attention on a CPU, but has one for the plain form.
        with torch.random.fork_rng(), sdpa_kernel(SDPBackend.MATH), counter:
            model(*copy.deepcopy(self.args), **copy.deepcopy(self.kwargs))
        return {path: sum(n for inner, n in own.items() if _holds(path, inner)) for path in own}

    def check_modules(self, graph: fxviz.Graph, capture: str) -> None:
        """Compare each module's parameters with torch's, and its FLOPs where torch has them."""
        rows = {row.module: row for row in graph.modules()}
        wrong = [
            f"{path!r} has {getattr(rows.get(path), 'parameters', 'no')} parameters, not {count}"
            for path, module in self.model.named_modules(remove_duplicate=False)
            if (count := sum(each.numel() for each in module.parameters()))
            != getattr(rows.get(path), "parameters", None)
        ]
        skipped = {node.module for node in graph.walk() if node.look.label in UNCOUNTED}
        wrong += [
            f"{path!r} has {rows[path].flops} FLOPs, not {count}"
            for path, count in self.flops.items()
            if path in rows and rows[path].flops not in (count, None)
            if "flops" not in rows[path].at_least
            if not any(_holds(path, inner) for inner in skipped)
        ]
        if wrong:
            self.faults.append(f"{capture} miscounted {len(wrong)} modules: {wrong[-1]}")

    def replay(self, document: fxviz.Document, kwargs: Mapping[str, Any] | None = None) -> str:
        """How `to_fx()` differs from the model on these inputs. Without a warning it is a fault."""
        kwargs = self.kwargs if kwargs is None else kwargs
        leaves = tree_leaves((self.args, dict(kwargs)))
        tensors = [leaf.clone() for leaf in leaves if isinstance(leaf, torch.Tensor)]
        with torch.no_grad():
            try:
                module = document.graphs[0].to_fx()
                torch.manual_seed(0)
                actual = contents(module(*tensors))
            except Exception as error:
                wrong = f"{type(error).__name__}: {error}"
            else:
                torch.manual_seed(0)
                wrong = difference(actual, contents(self.model(*self.args, **kwargs)), 1e-5)
        if wrong and not document.warnings:
            self.faults.append(f"to_fx() differs with no warning: {wrong}")
        return wrong


@contextlib.contextmanager
def _noting_errors(trial: Trial, capture: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        trial.faults.append(f"{capture} raised {type(error).__name__}: {error}")


def _row(name: str, captures: list[str]) -> tuple[dict[str, str], list[str]]:
    """The table's cells for one architecture, and its faults."""
    model = architectures.build(name)
    trial, cells = Trial(model, kwargs=architectures.inputs_for(model)), {}
    for capture in captures:
        with _noting_errors(trial, capture):
            start = time.perf_counter()
            document = trial.draw(capture)
            nodes, seconds = len(document.graphs[0].nodes), time.perf_counter() - start
            warned = ", warns" if document.warnings else ""
            cells[capture] = f"{nodes} nodes, {seconds:.1f} s{warned}"
            if capture == "run":
                wrong = trial.replay(document)
                cells["to_fx"] = "differs" if wrong else "same"
                # A graph that had the first inputs' values built in would pass the check above.
                other = trial.replay(document, architectures.inputs_for(model, seed=1))
                cells["other inputs"] = "differs" if other else "same"
                if wrong:
                    cells["notes"] = f"{wrong} Warnings: {' '.join(document.warnings)}"
    return cells, trial.faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list", type=argparse.FileType(), help="a file of model types, as `llama`")
    parser.add_argument("--capture", choices=["auto", "run"], help="try only this one")
    options = parser.parse_args()
    if not (names := options.list.read().split()):
        parser.error(f"{options.list.name} names no architecture.")
    captures = [options.capture] if options.capture else ["auto", "run"]
    columns = [*captures, *(["to_fx", "other inputs"] if "run" in captures else []), "notes"]
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)

    print(f"| architecture | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    faulty, same = [], 0
    for name in names:
        try:
            cells, faults = _row(name, captures)
        except Exception as error:
            cells, faults = {}, [f"it could not be built: {type(error).__name__}: {error}"]
        same += cells.get("to_fx") == "same"
        faulty += [name] if faults else []
        cells["notes"] = " ".join(" ".join([*faults, cells.get("notes", "")]).split())
        print(f"| {name} | {' | '.join(cells.get(c, 'failed') for c in columns)} |", flush=True)

    print(f"\n{len(names) - len(faulty)} of {len(names)} have no fault.", *faulty)
    if "run" not in captures:
        return bool(faulty)
    print(f"to_fx() gives the model's result for {same}. {REQUIRED_SHARE:.0%} are required.")
    return bool(faulty) or same < REQUIRED_SHARE * len(names)


if __name__ == "__main__":
    raise SystemExit(main())
