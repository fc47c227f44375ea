"""The Document that users hold. Each method hands its work to one of the packages below."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from .compile.report import Compiles, compiles_of, difference
from .cost.flops import add_costs
from .cost.page import stored_costs
from .cost.size import Size, size_of
from .delegation.report import Delegation, delegation_of
from .delegation.summary import summarise_delegation
from .executorch.needs import Needs, keep_needs_of_file, missing_kernels, needs_of
from .files import real_path
from .findings import Findings, findings_of, headlines_of
from .graph import Graph, for_users
from .matching.outcome import is_lowered, spread_outcome
from .model import graph as records
from .model.annotations import add_finding, annotate, custom_overlay
from .model.change import Change
from .model.contents import Contents, copy_contents, picked
from .model.costs import MemoryUse, ModuleTable
from .model.errors import FxvizError, guarded
from .model.finding import Finding
from .model.parts import Combine
from .model.privacy import public
from .quantization.layers import Layers, layers_of
from .quantization.precision import precision_of
from .recording.outline import outline_of
from .report import counted
from .verdict import Verdict
from .views.options import ViewOptions

if TYPE_CHECKING:  # Importing it imports torch.
    from .executorch.profiling import Profile
    from .verify.ends import End


class Document(Contents):
    """Graphs, the changes between them, and values per node. It displays as a Viewer.

    It prints its worst findings, and then its stages or the outline of its passes.

    A `graph` argument is one of its Graphs, or a name or an index of one.

    Attributes:
        graphs: The stages, in order.
        changes: The links between stages. They form a forest, so `changes[i]` need not join
            graphs i and i + 1.
        warnings: What degraded or could not be checked.

    Example:
        ```python
        doc = fxviz.compare({"exported": program, "core": program.run_decompositions()})
        doc["core"].search("op:addmm")
        ```
    """

    graphs: list[Graph]  # type: ignore[assignment]

    def __init__(self, contents: Contents) -> None:
        graphs = map(for_users, contents.graphs)
        super().__init__(graphs, contents.changes, contents.warnings, contents.outline)
        with guarded(self.warnings, "statuses of earlier stages"):
            spread_outcome([change for change in self.changes if change.linked])
        for graph in self.graphs:
            if not graph.loaded:
                graph.on_load += [self._add_costs, self._take_warnings]
                continue
            self._add_costs(graph)
            with guarded(self.warnings, "tables of delegation"):
                summarise_delegation(graph)
                keep_needs_of_file(graph)
            with guarded(self.warnings, "marks of quantisation"):
                if "quantization" not in graph.overlays and (found := precision_of(graph)):
                    annotate(self, [(graph, found)])
        with guarded(self.warnings, "missing kernels"):
            annotate(self, missing_kernels(self))

    def _add_costs(self, graph: records.Graph) -> None:
        with guarded(self.warnings, "costs"):
            add_costs(graph)

    def __getitem__(self, graph: str | int) -> Graph:
        """Find a graph by its name or index.

        Raises:
            FxvizError: If there is none. It is a `LookupError` too, and offers the nearest names.
        """
        return for_users(self.find_graph(graph))

    def __iter__(self) -> Iterator[Graph]:
        return iter(self.graphs)

    def __contains__(self, graph: object) -> bool:
        return any(graph is each or graph == each.name for each in self.graphs)

    @property
    def findings(self) -> Findings:
        """What every analysis so far has found, worst first. It is saved with the Document.

        Returns:
            A list of `Finding`. A healthy model has no error.

        Example:
            ```python
            assert not [each for each in doc.findings if each.severity == "error"]
            ```
        """
        return findings_of(self, super().findings)

    def add_finding(self, finding: Finding) -> None:
        """Add a finding of your own. It is ranked and saved with the rest, and open viewers follow.

        Args:
            finding: Its nodes must be of one of this Document's graphs.

        Raises:
            FxvizError: If it is not a Finding, or is about a graph that is not here.

        Example:
            ```python
            node = doc[0]["linear"]
            doc.add_finding(fxviz.Finding("size", "warning", "linear has 4 GB.", nodes=[node]))
            ```
        """
        add_finding(self, finding)
        self.notify()

    def headlines(self) -> list[str]:
        return headlines_of(self)

    def costs(self, graph: records.Graph) -> tuple[ModuleTable, MemoryUse | None]:
        return stored_costs(graph)

    @property
    def compiles(self) -> Compiles:
        """What happened to each compile of a trace. It prints as a report.

        Returns:
            A list of records with `id`, `rank`, `function`, `where`, `graphs`, `breaks`,
            `recompile_reasons`, `specialisations`, `failures`, `notes`, `caches`, `phases` and
            `seconds`. It is empty for a Document that holds no trace.

        Example:
            ```python
            doc = fxviz.load("trace_folder")
            [reason.where for each in doc.compiles for reason in each.breaks]
            ```
        """
        return compiles_of(self)

    def difference(self, before: records.Graph, after: records.Graph) -> Change:
        return difference(before, after)

    def _take_warnings(self, graph: records.Graph) -> None:
        self.warnings += [public(f"{graph.name}: ") + warning for warning in graph.warnings]

    def _keep_inputs(self, *sources: Any) -> None:
        """Remember the sources that are paths, so that no later write replaces them."""
        paths = tuple(real_path(each) for each in sources if isinstance(each, str | os.PathLike))
        for graph in self.graphs:
            graph.read_from += paths

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        source: bool = True,
        compiles: Iterable[str] | None = None,
        ranks: Iterable[int] | None = None,
    ) -> None:
        """Write a file. If that fails, an old file stays whole.

        Args:
            path: Ends in `.html`, `.fxviz`, `.svg` or `.dot`.
            source: Whether to keep source lines, paths, strings and messages, or only structure.
            compiles: For a trace, the compiles to write, such as `["0/0"]`. By default, all.
            ranks: For a trace, the ranks to write.

        Raises:
            FxvizError: For another suffix, an input's path, or a place that cannot be written.

        Example:
            ```python
            doc.save("model.html", source=False)
            ```
        """
        from .views.files import save

        save(picked(self, compiles, ranks), path, ViewOptions(), source)

    def add_overlay(
        self,
        name: str,
        values: Mapping[Any, Any],
        *,
        graph: records.Graph | str | int | None = None,
        unit: str = "",
        combine: Combine | None = None,
    ) -> None:
        """Attach numbers or categories to nodes, to colour the graph by. Open viewers follow.

        Args:
            name: The overlay's name. No analysis replaces an overlay of yours.
            values: Numbers or text, by node id.
            graph: Needed where there are several.
            unit: Shown beside each number.
            combine: What a closed group shows: `"sum"`, `"max"`, `"min"` or `"mean"`.

        Raises:
            FxvizError: For an unknown node, or values that mix numbers and text.

        Example:
            ```python
            doc.add_overlay("latency", {"linear": 0.41, "relu": 0.02}, unit="ms")
            ```
        """
        target = self.find_graph(graph)
        target.overlays[name] = custom_overlay(name, values, target, unit, combine)
        target.user_overlays.add(name)
        self.notify()

    def run(
        self,
        *inputs: Any,
        kwargs: Mapping[str, Any] | None = None,
        method: str | None = None,
        tolerance: float | None = None,
        rtol: float | None = None,
        batches: Iterable[Any] | None = None,
        baseline: records.Graph | str | int | None = None,
    ) -> Verdict:
        """Run each stage as it was captured, and say whether the pipeline kept the numbers.

        Nodes gain `max_abs_error`, `local_error`, `nan_count`, `min`, `max`, `eager_ms` and
        statistics of their weights. The model and the inputs are left as they were.

        Where a stage is NIR, every stage is stepped through time from a fresh state, at the `dt`
        that it was loaded with. Its nodes gain `firing_rate` and `synaptic_ops`.

        Args:
            *inputs: The positional inputs of one call. For NIR, time is first and then batch.
            kwargs: Its keyword inputs.
            method: Needed where there are several and none is `forward`.
            tolerance: How far a result may be from the reference's.
            rtol: How much further it may be, as a share of the reference's value.
            batches: Tuples of inputs, to run in place of one call.
            baseline: The reference stage. By default it is the eager model, or else the first.

        Returns:
            The Verdict, which names the first stage that disagrees and the node to blame.

        Raises:
            FxvizError: If no stage is live, the inputs do not fit, or a tolerance is negative.
                For NIR, also if `dt` is missing or a node cannot be stepped.

        Example:
            ```python
            verdict = doc.run(x)
            assert verdict.ok, verdict
            ```
        """
        from .executorch.etdump.attach import compare_outputs
        from .quantization.noise import Noise
        from .verify.results import Tolerance
        from .verify.run import run_stages
        from .verify.runner import batches_of
        from .verify.selection import select

        allowed, given = Tolerance.of(tolerance, rtol), batches_of(inputs, kwargs or {}, batches)
        if any(graph.kind == "nir" for graph in self.graphs):
            from .nir.simulation.run import simulate

            if method not in (None, "forward"):
                raise FxvizError(f"A NIR graph has no method {method!r}. Leave method= out.")
            record = simulate(self, given, allowed, baseline)
        else:
            selection = select(self, method, baseline)
            ends = self._ends_after(selection.pipelines[0], batches is None)
            record = run_stages(self, selection, given, allowed, Noise, None, ends)
        compare_outputs(self)
        self.notify()
        return Verdict(record, self)

    def _ends_after(self, stages: list[records.Graph], is_one_batch: bool) -> list[End]:
        """Ask each system for the programs that really run, and that were made from the stages."""
        from .compile.checking.backend import ends_of
        from .executorch.ends import ends_after

        return [*ends_of(stages), *ends_after(stages, is_one_batch)]

    def quantization(self, graph: records.Graph | str | int | None = None) -> Layers:
        """Rank the quantised layers by their own noise in the last `run`.

        Args:
            graph: By default the first quantised stage that was run against a float one.

        Returns:
            A list of records, worst first, with `node`, `module`, `local_sqnr_db`,
            `total_sqnr_db`, `clipped`, `scale`, `zero_point` and `range_used`.

        Raises:
            FxvizError: Before a run, and if nothing is quantised.

        Example:
            ```python
            doc = fxviz.compare(float_model, quantised_model)
            doc.run(x)
            doc.quantization()[0].module
            ```
        """
        return layers_of(self, graph)

    def delegation(self, graph: records.Graph | str | int | None = None) -> Delegation:
        """Count what was delegated, and rank what fell back.

        Args:
            graph: By default the last lowered stage, of `forward` if there is one.

        Returns:
            A report with `partitions`, `total`, `by_op`, `by_module`, `fallbacks` and `fixes`.

        Raises:
            FxvizError: If nothing was lowered.

        Example:
            ```python
            print(doc.delegation())
            ```
        """
        if graph is None:
            lowered = sorted(filter(is_lowered, self.graphs), key=lambda g: g.path == ("forward",))
        else:
            found = for_users(self.find_graph(graph))
            lowered = [found] if any(node.status for node in found.by_id.values()) else []
        if not lowered:
            raise FxvizError(
                "Nothing here was lowered. Load a program that a partitioner has seen."
            )
        return delegation_of(lowered[-1])

    def needs(self) -> Needs:
        """List the kernels and backends that the last ExecuTorch program needs, in all its methods.

        Returns:
            A report with `kernels`, `backends` and `cmake`, the arguments for a selective build.

        Raises:
            FxvizError: If there is no `.pte`, and no program from after `to_executorch()`.

        Example:
            ```python
            print(*fxviz.load("model.pte").needs().cmake)
            ```
        """
        if needs := needs_of(self):
            return needs
        raise FxvizError(
            "Nothing here calls ExecuTorch's kernels or backends. Load a .pte, or the result of "
            "to_executorch()."
        )

    def size(self, graph: records.Graph | str | int | None = None) -> Size:
        """Account for every byte of a program's files. No weight is loaded.

        Args:
            graph: A stage of the program, where there are several. By default, the last one's.

        Returns:
            A report with `file_bytes`, the `parts` that add up to it, and the `constants` that
            constant methods return. A part has `kind`, `name`, `module`, `bytes`, `file` and
            `backend`. The size of a `.pte` includes that of its `.ptd` files.

        Raises:
            FxvizError: If no stage is from a `.pte`, `.ptd`, `.ptn` or `.pt2` file or from
                `to_executorch()`, or `graph` is not, or the `.ptd` beside a `.pte` is damaged or of
                another program.

        Example:
            ```python
            print(fxviz.load("model.pte").size())
            ```
        """
        return size_of(self, graph)

    def add_etdump(
        self,
        path: str | os.PathLike[str],
        debug_buffer: str | os.PathLike[str] | None = None,
        *,
        graph: records.Graph | str | int | None = None,
        ticks_per_ms: float = 1e6,
    ) -> None:
        """Attach the times and logged outputs of an ExecuTorch run. On an error nothing changes.

        Args:
            path: The ETDump.
            debug_buffer: The buffer that holds its logged outputs.
            graph: Needed only if the dump fits several methods.
            ticks_per_ms: The dump's time scale. Ticks are nanoseconds on a host.

        Raises:
            FxvizError: If the dump is damaged or of another program, or no stage was emitted.

        Example:
            ```python
            doc.add_etdump("run.etdp", "run.bin")
            ```
        """
        from .executorch.etdump.attach import add_etdump

        add_etdump(self, path, debug_buffer, graph, ticks_per_ms)
        self._keep_inputs(path, debug_buffer)
        self.notify()

    def profile(
        self,
        *inputs: Any,
        kwargs: Mapping[str, Any] | None = None,
        method: str | None = None,
        runs: int = 10,
    ) -> Profile:
        """Run the program in the host's ExecuTorch runtime, attach its dump, and call `run`.

        Args:
            *inputs: The method's positional inputs.
            kwargs: Its keyword inputs.
            method: Needed where there are several and none is `forward`.
            runs: How many runs the times are the median of.

        Returns:
            A report with `total_ms`, the `slowest` nodes and the `verdict` of that run.

        Raises:
            FxvizError: If no stage is a live emitted program, or the runtime cannot run it. The
                message names the op that has no kernel, or whose kernel refused or crashed.

        Example:
            ```python
            doc = fxviz.load(edge.to_executorch())
            doc.profile(x)
            ```
        """
        from .executorch.profiling import Profile, profile

        graph, notes = profile(self, (inputs, dict(kwargs or {})), method, runs)
        return Profile(graph, notes, self.run(*inputs, kwargs=kwargs, method=graph.path[0]))

    def add_profile(self, profile: Any, *, graph: records.Graph | str | int | None = None) -> None:
        """Put a profile's times on the kernels of `torch.compile`, in place of any earlier ones.

        Each kernel's total time is in `time_ms`, on one of its ops in the graph that Inductor
        lowered. `warnings` says what had no time, and how much of the profile did not fit.

        Args:
            profile: A `torch.profiler.profile`, or the path of its Chrome trace, gzipped or not.
            graph: A stage of the compile that was profiled. Needed only if several fit alike.

        Raises:
            FxvizError: If the profile is damaged or of another program, or no graph has kernels.
                Nothing then changes.

        Example:
            ```python
            with torch.profiler.profile(with_stack=True) as profile:
                compiled(x)
            doc.add_profile(profile)
            ```
        """
        from .compile.kernels.times import add_profile

        add_profile(self, profile, graph)
        self._keep_inputs(profile)
        self.notify()

    def add_recording(
        self, data: Any, *, graph: records.Graph | str | int | None = None, dt: float | None = None
    ) -> None:
        """Attach a simulator's spikes and voltages to a NIR graph, in place of any earlier ones.

        Args:
            data: A `NIRGraphData` or the path of one, which is batch first. Or a dict of tensors
                by node name, each time first and then batch.
            graph: Needed where there are several NIR graphs.
            dt: The seconds in one step of a dict's tensors. The default is the graph's own `dt`.

        Raises:
            FxvizError: If there is no NIR graph, or the data is malformed. Nothing then changes.

        Example:
            ```python
            doc.add_recording("spikes.nir")
            doc.add_recording({"lif1": torch.stack(spikes)}, dt=1e-4)
            ```
        """
        from .nir.recordings import add_recording

        add_recording(self, data, graph, dt)
        self._keep_inputs(data)
        self.notify()

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        from .views.widget import Viewer

        return Viewer(self, ViewOptions())._repr_mimebundle_(**kwargs)

    def _ipython_display_(self) -> None:
        from .views.widget import Viewer

        Viewer(self, ViewOptions())._display()

    def __deepcopy__(self, memo: Any) -> Document:
        return Document(copy_contents(self))

    def __repr__(self) -> str:
        return "\n".join(filter(None, [self.findings.report(5).text(), self._stages()]))

    def _stages(self) -> str:
        if outline := outline_of(self):
            stages = counted(len(self.graphs), "stage")
            return "\n".join([f"<Document: {stages}>", *outline])
        shown = ", ".join(repr(graph)[7:-1] for graph in self.graphs[:8])
        return f"<Document: {shown}{', ...' if len(self.graphs) > 8 else ''}>"
