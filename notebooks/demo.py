"""Rewrites a stock Llama with a pass of its own, lowers it to XNNPACK, and writes demo.html.

The model is the one in `transformers`, at a small size and with random weights.
"""

import logging
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.export import ExportedProgram

import fxviz

aten = torch.ops.aten


@torch.library.custom_op("demo::rms_norm", mutates_args=())
def rms_norm(x: torch.Tensor, eps: float) -> torch.Tensor:
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps)


rms_norm.register_fake(lambda x, eps: torch.empty_like(x))


def fuse_norm(program: ExportedProgram) -> None:
    """Replace each pow, mean, add, rsqrt, mul with one call of our kernel."""
    graph = program.graph
    for rsqrt in graph.find_nodes(op="call_function", target=aten.rsqrt.default):
        (add,), (mul,) = rsqrt.all_input_nodes, rsqrt.users
        (mean,) = add.all_input_nodes
        (power,) = mean.all_input_nodes
        with graph.inserting_before(mul):
            fused = graph.call_function(
                torch.ops.demo.rms_norm.default, (power.args[0], add.args[1])
            )
        mul.replace_all_uses_with(fused, propagate_meta=True)
        for node in (mul, rsqrt, add, mean, power):
            graph.erase_node(node)
    program.graph_module.recompile()


@contextmanager
def doing(work: str) -> Iterator[None]:
    print(f"{work}...", end=" ", flush=True)
    start = time.perf_counter()
    yield
    print(f"{time.perf_counter() - start:.1f} s", flush=True)


def main(path: str = "demo.html") -> None:
    # Upstream warns of its own deprecations and of GPU kernels, from its imports onwards.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)

    with doing("1/5 Importing transformers and ExecuTorch"):
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
        from executorch.exir import to_edge_transform_and_lower
        from transformers import LlamaConfig, LlamaForCausalLM

    with doing("2/5 Exporting a Llama of 4 layers"):
        config = LlamaConfig(
            vocab_size=1024,
            hidden_size=128,
            intermediate_size=344,
            num_hidden_layers=4,
            num_attention_heads=4,
            use_cache=False,
        )
        model = LlamaForCausalLM(config).eval()
        program = torch.export.export(model, (torch.randint(1024, (1, 16)),))
        program = program.run_decompositions({})

    with fxviz.record(program, name="exported") as rec:
        with doing("3/5 Fusing its norms"):
            fuse_norm(program)
            rec.step("fuse_norm")
        with doing("4/5 Lowering it to XNNPACK"):
            edge = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
            rec.step("lowered", edge)

    with doing("5/5 Saving the page"):
        rec.document.save(path)
    print(f"Wrote {path}. Open it in a browser.")


if __name__ == "__main__":
    main(*sys.argv[1:])
