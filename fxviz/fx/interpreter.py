"""Runs a stage as it was when it was captured. Whatever it may write to is a copy."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple, Protocol

import torch
from torch import fx

from ..model.errors import FxvizError
from ..model.graph import Graph, Node
from .bodies import wraps_program
from .compat import DIFFERENTIATING, GUARDS, outside_modes, transform_depth
from .effects import NodePlan, plan
from .isolation import OutsideTransforms, same_modes, storage_of, unwrapped
from .nesting import Nest, cloned, copy_of, flatten
from .rebuild import rebuild, without_out
from .snapshot import FxSnapshot, snapshot_of
from .state import restored
from .targets import is_observer
from .values import leaves
from .weights import checksum_of, map_module

# The bodies of other control flow run many times or under vmap, so a node has no one value.
_RUN_ONCE = ("cond", "wrap", "invoke_subgraph", "hints_wrapper", "tag_activation_checkpoint")
# What these leave in memory would show as NaNs, and as errors between stages.
_UNSET = re.compile(r"_?(new_)?empty(_like|_strided|_permuted|_dim_order)?")


class Compute(Protocol):
    def __call__(self, inputs: Sequence[Any], aside: bool = False, /) -> Any:
        """Make a node's call on these inputs. With `aside`, the call changes no state."""


# Gives a node's value, from the values of its inputs. It may call `Compute`, or know the answer.
Evaluate = Callable[[Node, NodePlan, list[Any], Compute], Any]


class Written(NamedTuple):
    """A buffer or an input that a stage has, as it was before the run and after it."""

    before: Any
    after: Any
    # The id of the node that stands for it and, in a functional graph, of its new value's.
    holder: str | None
    maker: str | None = None


# Each result that is None or text, with `...` in the place of any other. None if that is unknown.
Literals = tuple[Any, ...] | None


def literals_of(results: Sequence[Any]) -> Literals:
    return tuple(each if each is None or isinstance(each, str) else ... for each in results)


def random_state() -> int:
    """Give a checksum of the global generator's state."""
    return checksum_of(torch.get_rng_state())


class RunOutput(NamedTuple):
    """All that a run of a stage gives its caller."""

    # The user's results, flattened, each with the id of the node that made it.
    results: list[tuple[str | None, Any]]
    # By its name in the model, or by its place among the inputs, such as "input 1".
    state: dict[str, Written]
    # A name for each result, where stages return different parts of the same results.
    names: tuple[str, ...] | None = None
    # For each tensor that is returned, the dict keys that lead to it, or "" if it is in no dict.
    keys: tuple[str, ...] = ()
    # By the name of a parameter or an input, where the call was differentiated.
    gradients: Mapping[str, Any] = {}
    literals: Literals = None
    # The `random_state` after the run, if it drew random numbers.
    draws: int | None = None


class NodeFailure(Exception):
    """A node raised `cause` while its stage was run."""

    def __init__(self, node: Node, cause: Exception) -> None:
        super().__init__(node.id)
        self.node, self.cause = node, cause


class RunnableSnapshot(FxSnapshot):
    """The `Snapshot` of a live FX stage, which can be run or rebuilt as a module."""

    def run(
        self, graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any], evaluate: Evaluate
    ) -> RunOutput:
        """Run the stage on copies of its inputs and state, and from a fixed seed.

        Raises NodeFailure if a node raises, and FxvizError if the inputs do not fit.
        """
        return _run_stage(graph, args, kwargs, evaluate)

    def to_fx(self, graph: Graph) -> fx.GraphModule:
        with outside_modes():
            return rebuild(graph)


def runnable(graph: Graph) -> RunnableSnapshot:
    """Get the snapshot of a stage that is known to be live, in order to run it."""
    snapshot = graph.root.snapshot
    assert isinstance(snapshot, RunnableSnapshot)
    return snapshot


def _run_stage(
    graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any], evaluate: Evaluate
) -> RunOutput:
    with outside_modes(), restored(args, kwargs) as state, same_modes() as note_mode:
        run = _Run(graph, note_mode)
        impure = [graph[id] for id, (_, effects) in run.plans.items() if not effects.key]
        for node in impure:
            for value in run.stateful(node):
                state.keep(value)
        state.keep(run.snapshot.hooked)
        torch.default_generator.manual_seed(0)
        seeded = random_state()
        # Dynamo writes no call to turn autograd on for `grad` if it was on already.
        torch.set_grad_enabled(any(n.target.endswith(DIFFERENTIATING) for n in impure))
        given, nest = flatten((tuple(args), dict(kwargs)))
        copies = list(map(copy_of, given))
        signature, hooked = run.snapshot.levels[""].signature, run.snapshot.hooked

        def forward(*args: Any, **kwargs: Any) -> Any:
            inputs = signature.bind(args, kwargs)
            holders = {id(inputs[n.live]): n.id for n in graph.nodes if n.live in inputs}
            for number, (tensor, copy) in enumerate(zip(given, copies, strict=True), 1):
                run.state[f"input {number}"] = Written(tensor, copy, holders.get(id(copy)))
            made = run.graph(graph, {**signature.fixed, **inputs}, evaluate)
            return signature.results.fill(leaves(made)) if hooked and signature.results else made

        args, kwargs = nest.fill(copies)
        results = _under_hooks(graph, hooked, forward, args, kwargs)
        makers = leaves(fx.map_arg(run.returned, lambda live: graph.find(live).id))
        return RunOutput(
            _flat(makers, leaves(results)),
            run.state,
            keys=_keys(results, None if hooked else signature.results),
            literals=None if signature.convention else literals_of(leaves(results)),
            draws=None if random_state() == seeded else random_state(),
        )


def _under_hooks(graph: Graph, hooked: Any, forward: Any, args: Any, kwargs: Any) -> Any:
    """Call a stage's `forward` between the hooks that the user put on its module."""
    if hooked is None:
        return forward(*args, **kwargs)
    vars(hooked)["forward"] = forward
    try:
        return torch.nn.Module.__call__(hooked, *args, **kwargs)
    except (NodeFailure, FxvizError):
        raise
    except Exception as error:
        raise NodeFailure(graph.nodes[-1], error) from None


def _keys(results: Any, nest: Nest | None) -> tuple[str, ...]:
    """List the dict keys of each result. `nest` says how a flat list reaches the caller."""
    if nest is None:
        return tuple(flatten(results)[1].keys)
    pairs = zip(nest.keys, leaves(results), strict=False)
    return tuple(key for key, value in pairs if isinstance(value, torch.Tensor))


def _flat(makers: list[Any], values: list[Any]) -> list[tuple[str | None, Any]]:
    """Pair each result with its node's id. A node may return several tensors, or an object."""
    ids = makers if len(makers) == len(values) else [None] * len(values)
    return [
        (id if isinstance(id, str) else None, part)
        for id, value in zip(ids, values, strict=True)
        for part in ([value] if isinstance(value, int | float) else flatten(value)[0])
    ]


def _shares_memory(made: Any, inputs: Sequence[Any]) -> bool:
    if transform_depth():  # Its tensors have no storage to ask.
        return False
    mine, theirs = (
        {id(storage_of(each)) for each in leaves(values) if isinstance(each, torch.Tensor)}
        for values in (made, inputs)
    )
    return bool(mine & theirs)


def _just_compute(node: Node, node_plan: NodePlan, inputs: list[Any], compute: Any) -> Any:
    return compute(inputs)


class _CannotRepeat(Exception):
    """A call cannot be made a second time without effects, so its own error is not measured."""


class _Run:
    def __init__(self, root: Graph, note_mode: Callable[[Any], None]) -> None:
        self.note_mode = note_mode
        self.snapshot, self.plans = snapshot_of(root), plan(root)
        self.state: dict[str, Written] = {}
        # A lifted weight's name in the model, which is the same in every stage.
        self.names = {
            prefix + spec.arg.name: str(spec.target)
            for prefix, level in self.snapshot.levels.items()
            for spec in (level.program.graph_signature.input_specs if level.program else ())
        }
        # A module that is called twice sees what its first call did to its buffers.
        self.modules: dict[str, Any] = {}
        # The arguments of the outermost `output` that are the user's results.
        self.returned: Any = ()

    def stateful(self, node: Node) -> list[Any]:
        """List the user's objects that a node may change, such as a module or a generator."""
        if node.subgraphs or self.plans[node.id][1].key:
            return []
        call = self.snapshot.calls[node.id]
        arguments = leaves((call.args, call.kwargs))
        found: list[Any] = [each for each in arguments if type(each) is torch.Generator]
        if isinstance(call.target, FunctionType):
            found.append(call.target)
        held = self.snapshot.attributes.get(node.id)
        if not (held is None or isinstance(held, torch.Tensor | fx.GraphModule)):
            found += [] if wraps_program(held) else [held]
        return found

    def graph(self, graph: Graph, given: dict[Any, Any], evaluate: Evaluate) -> Any:
        env: dict[str, Any] = {}
        plans = self.plans
        last_user = {id: node for node in graph.nodes for id in plans[node.id][0].inputs}
        for node in graph.nodes:
            node_plan = plans[node.id][0]
            try:
                inputs = [env[id] for id in node_plan.inputs]
                if node.op == "output":
                    return self._results(node, inputs)
                if node.look.form == "scratch":
                    env[node.id] = None
                elif transform_depth() and evaluate is not _just_compute:
                    env[node.id] = self._under_transform(node, inputs, given, evaluate)
                else:
                    compute = self._computer(node, given, evaluate)
                    env[node.id] = evaluate(node, node_plan, inputs, compute)
            except NodeFailure:
                raise
            except Exception as error:
                # Control flow wraps what its bodies raise.
                inner = error.__cause__ or error.__context__
                failure = inner if isinstance(inner, NodeFailure) else NodeFailure(node, error)
                raise failure from None
            for id in node_plan.inputs:
                if last_user[id] is node:
                    env.pop(id, None)
        return None

    def _computer(self, node: Node, given: dict[Any, Any], evaluate: Evaluate) -> Any:
        if node.op not in ("placeholder", "get_attr"):
            return functools.partial(self._compute, node, evaluate)
        value = given[node.live] if node.live in given else self._held(node, self.plans[node.id][0])
        return lambda *_: value

    def _under_transform(
        self, node: Node, inputs: list[Any], given: dict[Any, Any], evaluate: Evaluate
    ) -> Any:
        """Compute a node once under `vmap` or the like, while `evaluate` works outside that."""
        node_plan = self.plans[node.id][0]._replace(key=None, transforms=transform_depth())
        made = seen = None
        with OutsideTransforms() as outside:
            compute = self._computer(node, given, evaluate)

            def once(_: Sequence[Any], aside: bool = False) -> Any:
                nonlocal made, seen
                if aside:
                    raise _CannotRepeat
                made = outside.inside(lambda: compute(inputs))
                seen = unwrapped(made)
                return seen

            value = evaluate(node, node_plan, list(map(unwrapped, inputs)), once)
        return value if seen is made else made

    def _held(self, node: Node, node_plan: NodePlan) -> Any:
        value = self.snapshot.attributes[node.id]
        if not isinstance(value, torch.Tensor | torch.Generator):
            return value
        name = self.names.get(node.id, node.target)
        known = self.state.get(name)  # Several nodes may name one buffer.
        if known is None or known.after is known.before:
            known = self.state[name] = Written(
                value, cloned(value) if node_plan.exposed else value, node.id
            )
        return known.after

    def _results(self, output: Node, inputs: list[Any]) -> Any:
        """Return the user's results, and record the new state that a functional program returns."""
        graph, returned = output.graph, self.snapshot.calls[output.id].args[0]
        values = dict(zip(self.plans[output.id][1].reads, inputs, strict=True))
        program = self.snapshot.levels[graph.prefix].program
        specs = program.graph_signature.output_specs if program else []
        # ExecuTorch writes a buffer in place, and still lists it.
        if specs and len(specs) > len(returned):
            specs = [spec for spec in specs if spec.kind.name != "BUFFER_MUTATION"]
        if specs and len(specs) == len(returned):
            for spec, live in zip(specs, returned, strict=True):
                if spec.kind.name.endswith("MUTATION"):
                    self._write(graph, program, spec.target, values[live], graph.find(live).id)
            pairs = zip(specs, returned, strict=True)
            returned = [live for spec, live in pairs if spec.kind.name.endswith("OUTPUT")]
        if graph.caller is None:
            self.returned = returned
        return fx.map_arg(returned, values.__getitem__)

    def _write(self, graph: Graph, program: Any, target: str, value: Any, maker: str) -> None:
        specs = program.graph_signature.input_specs
        holder = graph[next(s.arg.name for s in specs if target in (s.target, s.arg.name))]
        if holder.id in self.snapshot.attributes:
            self.state[target] = Written(
                self.snapshot.attributes[holder.id], value, holder.id, maker
            )
        for name, written in self.state.items():
            if written.holder == holder.id:
                self.state[name] = written._replace(after=value, maker=maker)

    def _compute(
        self, node: Node, evaluate: Evaluate, inputs: Sequence[Any], aside: bool = False
    ) -> Any:
        """Make a node's call. With `aside`, make it on copies and without `evaluate`."""
        call, (node_plan, effects) = self.snapshot.calls[node.id], self.plans[node.id]
        if not aside or effects.key:
            made = self._call(node, call, dict(zip(effects.reads, inputs, strict=True)), evaluate)
            self.note_mode(made)
            # An op may return its input unannounced, and no later write may reach that input.
            unannounced = node_plan.exposed and effects.key and not effects.aliases
            return cloned(made) if unannounced and _shares_memory(made, inputs) else made
        # A call that takes no tensor may enter or leave a mode.
        if not flatten(inputs)[0] and torch.Generator not in map(type, inputs):
            raise _CannotRepeat
        kept = self.state, self.modules
        self.state, self.modules = {}, {}
        try:
            with restored(*self.stateful(node)):
                values = dict(zip(effects.reads, map(cloned, inputs), strict=True))
                return self._call(node, call, values, _just_compute)
        finally:
            self.state, self.modules = kept

    def _call(self, node: Node, call: Any, values: dict[Any, Any], evaluate: Evaluate) -> Any:
        target, kwargs = call.target, call.kwargs
        if self.snapshot.is_planned and node.op == "call_function":
            target, kwargs = without_out(node, target, kwargs)
        args, kwargs = fx.map_arg((call.args, kwargs), values.__getitem__)
        if node.subgraphs:
            return self._with_bodies(node, target, args, kwargs, evaluate)
        if node.op == "call_method":
            return getattr(args[0], target)(*args[1:], **kwargs)
        if node.op == "call_module":
            return self._module(node)(*args, **kwargs)
        made = target(*args, **kwargs)
        if "empty" in node.target and _UNSET.fullmatch(node.look.label):
            with contextlib.suppress(AttributeError):
                made.zero_()
        return made

    def _module(self, node: Node) -> Any:
        key, original = node.graph.prefix + node.target, self.snapshot.attributes[node.id]
        if node.target == GUARDS:
            return original
        module = self.modules.get(key) or map_module(original, copy_of, hooks=True)
        if is_observer(original):  # What it keeps is the quantiser's, and no state of the model.
            return module
        for (name, before), after in zip(original.named_buffers(), module.buffers(), strict=True):
            self.modules[key] = module
            self.state[f"{node.target}.{name}"] = Written(before, after, node.id)
        return module

    def _with_bodies(
        self, node: Node, target: Any, args: Any, kwargs: Any, evaluate: Evaluate
    ) -> Any:
        def as_function(body: Graph, inner: Evaluate) -> Callable[..., Any]:
            signature = self.snapshot.levels[body.prefix].signature
            return lambda *a, **k: self.graph(body, signature.bind(a, k), inner)

        first = node.subgraphs[0]
        if first.kind == "module":
            return as_function(first, evaluate)(*args, **kwargs)
        if first.kind == "partition":
            return as_function(first, evaluate)(*args[1:])
        inner = evaluate if node.look.label.startswith(_RUN_ONCE) else _just_compute
        bodies = iter(node.subgraphs)
        args, kwargs = fx.node.map_aggregate(
            (args, kwargs),
            lambda a: as_function(next(bodies), inner) if isinstance(a, fx.GraphModule) else a,
        )
        if node.look.label == "cond":
            return args[1 if args[0] else 2](*args[3])
        # These two only tell autograd what to do, and take nothing but a real module.
        if node.look.label == "tag_activation_checkpoint":
            return args[0](*args[1:])
        if node.look.label == "autograd_function_apply":
            return args[0](*args[2:])[0]
        return target(*args, **kwargs)
