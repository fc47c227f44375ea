"""Writes one candidate for a reproducer: a script that computes something twice, and asserts.

`built_script` puts some ops into a module, and compares the module with what the compiler or the
runtime makes of it, so it stops failing once upstream is mended. `rewrite_script` compares the ops
before and after a rewrite, for a pass that a script cannot call.
"""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from ..fx.effects import plan
from ..model.graph import Node
from . import spelling
from .lossy import RUINED_DB
from .pieces import Piece
from .reproducer import Function, RealValues, Script

RAISES = "The first run gave a result, and the second raised."
_MODEL = """\
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
{members}"""
_OUTCOME = """\
def outcome(build):
    model, inputs = copy.deepcopy((Model(), ({inputs})))
    with torch.no_grad():
        function = build(model.eval(), inputs)
        return {calls}"""
_OUTCOME_WITH_GRADIENTS = """\
def outcome(build):
    model, inputs = copy.deepcopy((Model(), ({inputs})))
    learners = [x.requires_grad_() for x in (*inputs, *model.parameters()) if x.is_floating_point()]
    results = [x for x in build(model, inputs)(*inputs) if x.requires_grad]
    torch.manual_seed(0)
    weights = [torch.randn(x.shape).to(x) for x in results]
    return torch.autograd.grad(results, learners, weights, materialize_grads=True)"""
_COMPARE = """
expected = {expected}
try:
    actual = {actual}
except Exception as error:
    raise AssertionError({raises!r}) from error
for new, old in zip(*map(torch.utils._pytree.tree_leaves, (actual, expected)), strict=True):
    new, old = torch.as_tensor(new).detach(), torch.as_tensor(old).detach()
{assertion}
print("They agree.")
"""
_ROUNDING = """\
    share = torch.finfo(old.dtype).eps ** (2 / 3) if old.is_floating_point() else 0
    scale = old.nan_to_num(0, 0, 0).abs().max().item() if share and old.numel() else 0
    torch.testing.assert_close(new, old, rtol=0, atol=share * scale, equal_nan=True)"""
_NOISE = f"""\
    sqnr = 20 * torch.log10(old.double().norm() / (new.double() - old.double()).norm())
    assert new.equal(old) or sqnr >= {RUINED_DB}, f"The SQNR is {{sqnr:.1f}} dB.\""""
# A crash would end the script before its assertion, so the script runs itself as a child.
_IN_CHILD = """
if sys.argv[1:] != ["child"]:
    status = subprocess.call([sys.executable, __file__, "child"])
    assert status == 0, f"The process ended with the status {status}."
    sys.exit()
"""


class Candidate(NamedTuple):
    """A script that lacks only the choice of whether it guards against a crash."""

    script: Script
    title: str
    end: str

    @property
    def saved(self) -> dict[str, Any] | None:
        return self.script.saved or None

    def text(self, crashes: bool = False) -> str:
        self.script.imports |= {"subprocess", "sys"} if crashes else set()
        docstring = (
            f"{self.title}\n\nIt ends in an AssertionError with torch {torch.__version__}.\n"
        )
        return self.script.text(docstring, _IN_CHILD * crashes + self.end)


class Build(NamedTuple):
    """How the user's program was made, and how its fault shows."""

    # The source of `def build(module, args):`, which returns a callable.
    source: str
    in_gradients: bool = False


def built_script(piece: Piece, real: RealValues, build: Build, is_random: bool) -> Candidate:
    """Compare some ops with their build. Weights stay weights, since backends tell them apart."""
    script, names, weights = Script(real), {}, []
    for node in piece.inputs:
        if is_random:
            name = script.name(node.name, script.taken)
            script.setup.append(f"{name} = {spelling.random_like(real.of(node), node)}")
        else:
            name = script.value(node)
        names[node.id] = f"self.{name}" if node.op == "get_attr" else name
        if node.op == "get_attr":
            weights.append(held(name, name, node.role == "parameter"))
    inputs = [names[node.id] for node in piece.inputs if node.op != "get_attr"]
    written = _written_inputs(piece)
    # An input's new value is returned, and a buffer's shows in a second call.
    more = [f"{names[node.id]}.clone()" for node in written if node.op != "get_attr"]
    forward = Function(script, piece, names).text("forward", ["self", *inputs], more)
    twice = len(more) < len(written) and not more
    return module_script(script, weights, [forward], inputs, build, twice)


def _written_inputs(piece: Piece) -> list[Node]:
    """List the inputs that the piece writes to, directly or through views."""
    plans, written = plan(piece.graph), set()
    for node in reversed(piece.calls):
        effects = plans[node.id][1]
        viewed = effects.reads[:1] if effects.aliases and node.id in written else ()
        written |= {piece.maker(piece.graph.find(each).id) for each in (*effects.writes, *viewed)}
    return [node for node in piece.inputs if node.id in written]


def held(attribute: str, value: str, is_parameter: bool) -> str:
    """Write the line of `__init__` that keeps a tensor."""
    if is_parameter:
        return f"self.{attribute} = torch.nn.Parameter({value}, requires_grad=False)"
    return f"self.register_buffer({attribute!r}, {value})"


def module_script(
    script: Script,
    attributes: Iterable[str],
    methods: Iterable[str],
    inputs: Iterable[str],
    build: Build,
    twice: bool = False,
) -> Candidate:
    """Define a module of these parts, and compare it with its build."""
    members = "".join(f"        {line}\n" for line in attributes)
    members += "".join(f"\n{textwrap.indent(method, '    ')}\n" for method in methods)
    calls = "[copy.deepcopy(function(*inputs)) for _ in range(2)]"
    outcome = _OUTCOME_WITH_GRADIENTS if build.in_gradients else _OUTCOME
    script.imports.add("copy")
    script.definitions += [
        _MODEL.format(members=members).rstrip(),
        build.source.strip(),
        outcome.format(
            inputs=" ".join(f"{name}," for name in inputs),
            # A runtime's results live in memory that goes with the program.
            calls=calls if twice else "copy.deepcopy(function(*inputs))",
        ),
    ]
    end = _compare("outcome(lambda model, inputs: model)", "outcome(build)", _ROUNDING)
    return Candidate(script, "Compares a module with what is built from it.", end)


def rewrite_script(before: Piece, after: Piece, real: RealValues, is_lossy: bool) -> Candidate:
    """Compare the ops on the two sides of a rewrite. A lossy one fails only on much noise."""
    script = Script(real)
    script.imports.add("copy")
    given = script.add_sides(before, after)
    expected, actual = (f"{side}(*copy.deepcopy([{given[side]}]))" for side in ("before", "after"))
    end = _compare(expected, actual, _NOISE if is_lossy else _ROUNDING)
    return Candidate(script, "Compares some ops with those that a rewrite made of them.", end)


def _compare(expected: str, actual: str, assertion: str) -> str:
    return _COMPARE.format(expected=expected, actual=actual, raises=RAISES, assertion=assertion)
