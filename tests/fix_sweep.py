"""`make fixes`: holds the top three fixes of real models against second, real lowerings.

A fix of ops on floats is made for real: each is replaced by ops that XNNPACK takes. XNNPACK takes
no integers or booleans, so for any other fix its partitioner is run again with those ops allowed.
"""

import copy
import sys

import architectures
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower

import fxviz

aten = torch.ops.aten
MODELS = ("convnextv2", "dinov2", "bert", "llama", "vit")


class Counted(Exception):
    pass


class Allowing(XnnpackPartitioner):
    """Also takes what came from these nodes, and stops before anything is compiled."""

    def __init__(self, names):
        super().__init__()
        self.names = names

    def get_matched_nodes_from_configs(self, program):
        def origin(node):
            while (
                sources := node.meta.get("from_node") if hasattr(node, "meta") else node.from_node
            ):
                node = sources[0]
            return node.name

        groups = super().get_matched_nodes_from_configs(program)
        taken = {node for group in groups for node in group}
        rest = (n for n in program.graph.nodes if n.op == "call_function" and n not in taken)
        return groups + [[node] for node in rest if origin(node) in self.names]

    def generate_partitions(self, program):
        raise Counted(len(super().generate_partitions(program)))


def is_float(node):
    return getattr(node.meta.get("val"), "dtype", None) == torch.float32


def replaced(program, names):
    """Each op becomes a constant of its shape, plus one element of each of its inputs."""
    module = copy.deepcopy(program.module())
    graph = module.graph
    for node in [each for each in graph.nodes if each.name in names]:
        module.register_buffer(name := f"stand_in_{node.name}", torch.ones(node.meta["val"].shape))
        with graph.inserting_before(node):
            result = graph.get_attr(name)
            for used in (each for each in node.all_input_nodes if each.op != "get_attr"):
                for dim in range(used.meta["val"].dim()):
                    used = graph.call_function(aten.slice.Tensor, (used, dim, 0, 1))
                one = graph.call_function(aten.view.default, (used, [1]))
                result = graph.call_function(aten.add.Tensor, (result, one))
        result.meta["val"] = node.meta["val"]
        node.replace_all_uses_with(result)
        graph.erase_node(node)
    module.recompile()
    return torch.export.export(module, *program.example_inputs)


def partitions(program, partitioner):
    try:
        lowered = to_edge_transform_and_lower(program, partitioner=[partitioner])
    except Counted as counted:
        return counted.args[0]
    return fxviz.load(lowered).delegation().partitions


def main(names):
    misses = 0
    for name in names:
        model = architectures.build(name)
        kwargs = architectures.inputs_for(model)
        options = {"use_cache": False} if getattr(model.config, "use_cache", False) else {}
        program = torch.export.export(model, (), kwargs | options)
        with fxviz.record(program) as rec:
            rec.step(
                "lowered", to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
            )
        report = rec.document.delegation()
        for fix in report.fixes[:3]:
            written = [old.live for node in fix.nodes for old in node.history()[0].nodes]
            ops = {node.name for node in written}
            if all(is_float(n) and all(map(is_float, n.all_input_nodes)) for n in written):
                how, after = "replaced", partitions(replaced(program, ops), XnnpackPartitioner())
            else:
                how, after = "allowed", partitions(program, Allowing(ops))
            saved = report.partitions - after
            misses += saved != fix.partitions_saved
            said = f"{fix.partitions_saved} of {report.partitions} said"
            print(f"{name}, {fix.name}: {said}, {saved} when {how}", flush=True)
    return misses > 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or MODELS))
