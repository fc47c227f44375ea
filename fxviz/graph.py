"""The Graph that users hold: the record of a graph, plus the methods that need higher layers."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from .model import graph as records
from .model.graph import Node

if TYPE_CHECKING:
    import networkx

    from .cost.memory import Memory
    from .cost.modules import Modules

_ATTRIBUTES = (
    *("name", "op", "target", "role", "args", "outputs", "module", "module_class", "source"),
    *("meta", "subgraphs", "status", "backend", "partition", "reason", "values"),
)


class Graph(records.Graph):
    """The nodes of one graph, in the source's order. `graph[id]` finds one at any depth.

    Attributes:
        name: Its name in the Document, such as `"lowered"`.
        path: What it is a stage of, such as `("forward",)` or `("rank 0", "0/0")`.
        kind: What it was read from, such as `"exported_program"`.
        nodes: The top-level nodes. Each holds its own subgraphs.
        ranges: The least and greatest value of each symbolic size. None is unbounded.
        seconds: How long the pass took that made this stage, or None if it was not timed.
        made_by: That pass, if it was recorded with `passes=True`. It has a `name`, `where`,
            `phase`, `idle_before`, `idle_after` and `error`.

    Example:
        ```python
        graph = fxviz.load(model, (x,)).graphs[0]
        graph["linear"].outputs
        ```
    """

    def search(self, query: str) -> list[Node]:
        """Find nodes with the language of the viewer's search box.

        Args:
            query: Terms that must all match, such as `op:mm`, `-is:assert` or `flops>1e6`.

        Returns:
            The matching nodes, nested ones included, in the order of flow.

        Raises:
            FxvizError: If the query is malformed. The message says where.

        Example:
            ```python
            graph.search("op:mm is:fallback")
            ```
        """
        from .search.nodes import search

        return search(self, query)

    def modules(self, *, sizes: Mapping[str, int] | None = None) -> Modules:
        """Add up the parameters, bytes, FLOPs and time of each module. Nothing is run.

        Args:
            sizes: Values for symbolic sizes, such as `{"s77": 128}`. By default each has its value
                in the example inputs, or else its upper bound.

        Returns:
            A list of records with `module`, `module_class`, `parameters`, `weight_bytes`, `flops`,
            `activation_bytes`, `time_ms` and `at_least`. Each includes the modules inside it, and
            the root comes first. It prints as a table, and its `notes` say what is not counted.

        Raises:
            FxvizError: If `sizes` names no symbolic size of this graph.

        Example:
            ```python
            {row.module: row.parameters for row in graph.modules()}
            ```
        """
        from .cost.modules import modules_of

        return modules_of(self, sizes)

    def memory(self, *, sizes: Mapping[str, int] | None = None) -> Memory:
        """Find the most bytes of inputs and results that are alive at once, in program order.

        Args:
            sizes: Values for symbolic sizes, as for `modules`.

        Returns:
            A report with `peak_bytes`, the `node` at which that is reached, the nodes that are
            `alive` there, and `notes`. Views and weights are left out. For an ExecuTorch program,
            `planned_bytes` is what its memory plan reserves.

        Raises:
            FxvizError: For a NIR graph, or if `sizes` names no symbolic size of this graph.

        Example:
            ```python
            graph.memory().peak_bytes
            ```
        """
        from .cost.memory import memory_of

        return memory_of(self, sizes)

    def to_dataframe(self) -> Any:
        """Make a table of the nodes.

        Returns:
            A pandas DataFrame with a row for each node, and a column for each member and overlay.

        Raises:
            FxvizError: If pandas is not installed.

        Example:
            ```python
            graph.to_dataframe().groupby("module").flops.sum()
            ```
        """
        from .search.nodes import to_dataframe

        return to_dataframe(self)

    def extract(
        self,
        ids: Iterable[str | Node] | str | Node,
        path: str | os.PathLike[str],
        *,
        inputs: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        """Write some nodes as a short script that needs only torch, to attach to a bug report.

        Where the nodes replaced others, the script has both sides and prints their difference.

        Args:
            ids: The nodes, or their ids.
            path: The script's path, which ends in `.py`.
            inputs: The model's inputs. With them, the nodes' real inputs and weights are saved in
                a `.pt` file beside the script. Without them, they are seeded random tensors.
            kwargs: The model's keyword inputs, to the same end.

        Raises:
            FxvizError: For an unknown node, one that calls anything but torch's operators and
                layers, or an input whose shape is not known. Also if the script would replace the
                model's source, or the `.pt` file one that `extract` did not write.

        Example:
            ```python
            verdict = doc.run(x)
            verdict.stage.extract([verdict.node], "repro.py")
            ```
        """
        from .verify.reproducer import extract

        extract(self, ids, path, inputs, kwargs)

    def to_networkx(self) -> networkx.MultiDiGraph[str]:
        """Convert the top-level nodes to a networkx graph.

        Returns:
            A `MultiDiGraph` of ids, whose attributes are each node's members. There is an edge for
            each reference, with the `output` that it carries and the `arg` that takes it, so
            `x * x` gives two.

        Example:
            ```python
            networkx.ancestors(graph.to_networkx(), "linear")
            ```
        """
        import networkx

        result: networkx.MultiDiGraph[str] = networkx.MultiDiGraph(
            name=self.name, kind=self.kind, ranges=dict(self.ranges)
        )
        for node in self.nodes:
            result.add_node(node.id, **{name: getattr(node, name) for name in _ATTRIBUTES})
        for node in self.nodes:
            for arg, ref in node.refs:
                result.add_edge(ref.node, node.id, output=ref.output, arg=arg)
        return result


def for_users(graph: records.Graph) -> Graph:
    """Turn a record and its subgraphs into Graphs, in place.

    Nodes, changes and verdicts all refer to the record, so it has to stay the same object.
    """
    if not isinstance(graph, Graph):
        graph.__class__ = Graph
        for node in graph.nodes if graph.loaded else ():
            for subgraph in node.subgraphs:
                for_users(subgraph)
    return cast(Graph, graph)
