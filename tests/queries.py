"""Queries and their answers, which Python and the page must both give.

An answer never comes from fxviz. It is a test of a `torch.fx.Node` that is put to the FX graph of
the stage, or the names of the nodes that `edit` touches.
"""

import math
import operator
import re
from typing import Any, NamedTuple

import torch
from torch import nn

import fxviz

aten = torch.ops.aten

# Two files, of which one's name ends in the other's. Line 7 of each makes ops.
FILES = {
    "mymodel.py": """from torch import nn
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.act = nn.Linear(128, 128), nn.SiLU()
    def forward(self, x):
        return self.act(self.fc(x)) + x
""",
    "model.py": """import torch
from torch import nn
class Net(nn.Module):
    def forward(self, x, ids):
        for layer in self.layers:
            x = layer(x)
        flat = torch.mm(x[0], self.w).clone()
        scores = torch.bmm(x, x.transpose(1, 2)).softmax(-1)
        low, high = torch.addmm(self.shift, flat, self.w).split(64, dim=1)
        mixed = (low * high).cumsum(1).exp()
        return mixed.to(torch.float16), scores.sum(), ids.add(1).relu()
""",
}
TIMES = {"mm": 2.5, "bmm": 0.5, "addmm": 2500, "softmax": math.inf, "exp": math.nan, "split": -1}
OWNERS = {"mm": "ours", "bmm": "ours", "addmm": "kernels team", "exp": 'say "x"', "split": "ours2"}


def export(folder):
    made = {}
    for name, text in FILES.items():
        (path := folder / "nets" / name).parent.mkdir(exist_ok=True)
        path.write_text(text)
        exec(compile(text, str(path), "exec"), made)
    net = made["Net"]()
    net.layers = nn.ModuleList(made["Block"]() for _ in range(11))
    net.w, net.spare = nn.Parameter(torch.ones(128, 128)), nn.Parameter(torch.ones(3))
    net.register_buffer("shift", torch.ones(128))
    inputs = (torch.ones(1, 16, 128), torch.ones(5, dtype=torch.long))
    rows = {0: torch.export.Dim("rows", max=64)}
    return torch.export.export(net.eval(), inputs, dynamic_shapes=(None, rows))


def edit(program, rec):
    """Splits one op into two, fuses two into one, and modifies, removes and adds some."""
    graph = program.graph
    at = {node.name: node for node in graph.nodes}

    def call(name, like, target, *args):
        with graph.inserting_after(max(n for n in (like, *args) if isinstance(n, torch.fx.Node))):
            node = graph.create_node("call_function", target, args, name=name)
        node.meta = {key: value for key, value in like.meta.items() if key != "from_node"}
        return node

    def swap(old, new, *gone):
        old.replace_all_uses_with(new)
        for node in (old, *gone):
            graph.erase_node(node)

    old = at["silu"]
    gate = call("gate", old, aten.sigmoid.default, old.args[0])
    swap(old, call("gated", old, aten.mul.Tensor, old.args[0], gate))
    fused = call("fused", at["relu"], aten.clamp.default, at["ids"], 1)
    swap(at["relu"], fused, at["add_11"])
    at["cumsum"].update_arg(1, 0)
    swap(at["clone"], at["mm"])
    graph.erase_node(at["_assert_tensor_metadata_default"])
    at["sum_1"].update_arg(0, call("extra", at["softmax"], aten.abs.default, at["softmax"]))
    program.graph_module.recompile()
    rec.step("edited")


class Stages(NamedTuple):
    doc: Any
    # By stage, the FX nodes under their ids.
    nodes: dict[str, dict[str, torch.fx.Node]]


def stages(folder, lower):
    program = export(folder)
    with fxviz.record(program, name="exported") as rec:
        edit(program, rec)
        rec.step("lowered", edge := lower(program))
    doc = rec.document
    doc.add_overlay("time", TIMES, graph="exported", unit="ms")
    doc.add_overlay("my time", {"mm": 1, "clone": 3}, graph="exported")
    doc.add_overlay("owner", OWNERS, graph="exported")
    doc.add_overlay("quantization", {"mm": "float", "bmm": "int8"}, graph="edited")
    nodes = {"exported": {n.name: n for n in export(folder).graph.nodes}}
    nodes["edited"] = {n.name: n for n in program.graph.nodes}
    nodes["lowered"] = {}
    module = edge.exported_program().graph_module
    for node in module.graph.nodes:
        nodes["lowered"][node.name] = node
        if node.target is torch.ops.higher_order.executorch_call_delegate:
            body = node.args[0].target
            for inner in getattr(module, body).original_module.graph.nodes:
                inner.meta["inside"] = True
                nodes["lowered"][f"{node.name}/{body}/{inner.name}"] = inner
    return Stages(doc, nodes)


def calls(*packets):
    return lambda n: getattr(n.target, "overloadpacket", None) in packets


def tensors(n):
    value = n.meta.get("val") if n.op != "output" else None
    values = value if isinstance(value, list | tuple) else [value]
    return [v for v in values if isinstance(v, torch.Tensor)]


def shaped(*sizes):
    return lambda n: any(tuple(map(str, t.shape)) == tuple(map(str, sizes)) for t in tensors(n))


def typed(*dtypes):
    return lambda n: any(t.dtype in dtypes for t in tensors(n))


def path(n):
    """The module that made an op, or that holds a weight."""
    if weight := re.fullmatch(r"p_layers_(\d+)_fc_\w+", n.name):
        return f"layers.{weight[1]}.fc"
    stack = n.meta.get("nn_module_stack")
    return list(stack.values())[-1][0] if stack else ""


def line(file, number=r"\d+"):
    return lambda n: re.search(rf'/{file}", line {number},', n.meta.get("stack_trace") or "")


def flops(n):
    """A multiply and an add for each term of a product."""
    if not calls(aten.mm, aten.bmm, aten.addmm, aten.linear)(n):
        return math.nan
    left = n.args[1 if calls(aten.addmm)(n) else 0]
    return 2 * n.meta["val"].numel() * left.meta["val"].shape[-1]


def is_op(n):
    plumbing = (operator.getitem, torch.ops.higher_order.executorch_call_delegate)
    return n.op == "call_function" and n.target not in plumbing


def is_assert(n):
    return "_assert" in str(n.target)


def edge_op(name):
    return lambda n: is_op(n) and n.target.__name__.split(".")[1] == name


def both(*tests):
    return lambda n: all(test(n) for test in tests)


def delegated(n):
    return is_op(n) and "inside" in n.meta


def fell_back(n):
    return is_op(n) and "inside" not in n.meta


EXPORTED = {
    # Text
    "silu": calls(aten.silu),
    "SILU": calls(aten.silu),
    '"linear"': calls(aten.linear),
    r"/^silu_\d$/": lambda n: re.fullmatch(r"silu_\d", n.name),
    "^(exp|bmm)$": calls(aten.exp, aten.bmm),
    "-^(exp|bmm)$": lambda n: not calls(aten.exp, aten.bmm)(n),
    "aten.cumsum.default": calls(aten.cumsum),
    "  linear   layers.10 ": lambda n: calls(aten.linear)(n) and path(n) == "layers.10.fc",
    "nothing_like_this": "",
    "aten::nothing": "",
    "f.<locals>.g": "",
    "": "",
    # Operators
    "op:mm": calls(aten.mm),
    "op:MM": calls(aten.mm),
    "op:add": calls(aten.add),
    "op:aten.add": calls(aten.add),
    "op:aten.addmm.default": calls(aten.addmm),
    'op:"aten.bmm.default"': calls(aten.bmm),
    'op:"sum"': calls(aten.sum),
    "op:ddm": calls(aten.addmm),
    "op:su": calls(aten.sum, aten.cumsum),
    "op:/mm$/": calls(aten.mm, aten.addmm, aten.bmm),
    "op:^.?mm$": calls(aten.mm, aten.bmm),
    "op:getitem": lambda n: n.target is operator.getitem,
    "op:placeholder": lambda n: n.op == "placeholder",
    "kind:matrix": calls(aten.mm, aten.addmm, aten.bmm, aten.linear),
    'kind:"matrix product" -op:linear': calls(aten.mm, aten.addmm, aten.bmm),
    "kind:activation": calls(aten.silu, aten.relu),
    # Modules
    "module:layers.1": lambda n: f"{path(n)}.".startswith("layers.1."),
    "module:Layers.10 op:silu": "silu_10",
    "module:0": lambda n: f"{path(n)}.".startswith("layers.0."),
    "module:0.fc": lambda n: path(n) == "layers.0.fc",
    "module:0.f": lambda n: path(n) == "layers.0.fc",
    "module:SiLU": calls(aten.silu),
    "module:Block op:add": lambda n: calls(aten.add)(n) and path(n),
    'module:"layers.3.fc"': lambda n: path(n) == "layers.3.fc",
    "in:layers.3": lambda n: path(n) == "layers.3",
    'in:"" op:add': lambda n: calls(aten.add)(n) and not path(n),
    # Dtypes and shapes
    "dtype:i64": typed(torch.int64),
    "dtype:f16": typed(torch.float16),
    "dtype:float": typed(torch.float16, torch.float32),
    'dtype:"float32"': typed(torch.float32),
    "shape:[1, 16, 128]": shaped(1, 16, 128),
    "shape:(1, 16, 128)": shaped(1, 16, 128),
    "shape:1×16×128": shaped(1, 16, 128),
    "shape:[1,16,16] op:bmm": calls(aten.bmm),
    "shape:1x*x16": lambda n: shaped(1, 16, 16)(n) or shaped(1, 128, 16)(n),
    "shape:f16[16, 64]": both(shaped(16, 64), typed(torch.float16)),
    "shape:[128]": shaped(128),
    "shape:128,": shaped(128),
    "shape:(128,)": shaped(128),
    "shape:64": lambda n: any("64" in map(str, t.shape) for t in tensors(n)),
    "shape:scalar": shaped(),
    "shape:[]": shaped(),
    "shape:* dtype:i64": typed(torch.int64),
    "op:add -shape:[1, 16, 128]": both(calls(aten.add), typed(torch.int64)),
    # Source lines
    "model.py:7": line("model.py", 7),
    "mymodel.py:7": line("mymodel.py", 7),
    "nets/model.py:9": line("model.py", 9),
    "ets/model.py:9": "",
    '"model.py":8': line("model.py", 8),
    "mymodel.py": line("mymodel.py"),
    "model.py -mymodel.py": lambda n: line("model.py")(n) and not line("mymodel.py")(n),
    "model.py:1": "",
    # Roles
    "is:parameter": lambda n: n.name.startswith("p_"),
    "is:buffer": lambda n: n.name.startswith("b_"),
    "is:weight": lambda n: n.name.startswith(("p_", "b_")),
    "is:INPUT": "x ids",
    "is:output": lambda n: n.op == "output",
    "is:unused": lambda n: n.name.startswith("p_") and not n.users,
    "is:assert": is_assert,
    "-is:assert": lambda n: not is_assert(n),
    "is:weighted": "",
    "is:float": "",
    "is:replaced": "",
    "is:removed": "",
    # Overlays
    "flops>1e5": lambda n: flops(n) > 1e5,
    "flops > 100k": lambda n: flops(n) > 1e5,
    "flops>524288": "",
    "flops>=524288 -op:linear": lambda n: flops(n) >= 524288 and not calls(aten.linear)(n),
    "flops<0.1M": lambda n: flops(n) < 1e5,
    "-flops>1e5": lambda n: not flops(n) > 1e5,
    "has:flops": lambda n: flops(n) > 0,
    "bytes=2048": both(shaped(16, 64), typed(torch.float16)),
    "time>1": "mm addmm softmax",
    "time<=.5": "bmm split",
    "time<-0.5": "split",
    "time==2.5k": "addmm",
    "time=inf": "softmax",
    "time!=2.5": "bmm addmm softmax exp split",
    "time>0 time<3": "mm bmm",
    '"my time">2': "clone",
    'has:"my time"': "mm clone",
    "owner=ours": "mm bmm",
    'owner!="kernels team"': "mm bmm exp split",
    r'owner="say \"x\""': "exp",
    "is:ours": "mm bmm",
    'is:"Kernels team"': "addmm",
    "value:ours": "mm bmm split",
    'value:"ours"': "mm bmm",
}
EDITED = {
    "is:replaced": "gate gated fused",
    "is:replaced op:sigmoid": "gate",
    "is:added": "extra",
    "is:modified": "cumsum",
    "is:changed": "gate gated fused extra cumsum",
    "op:mul -is:changed": "mul",
    "is:removed": "clone _assert_tensor_metadata_default",
    "is:removed -is:assert": "clone",
    "is:removed model.py:7": "clone",
    'is:removed "my time">2': "clone",
    "op:clone": "",
    "op:mm -is:removed": "mm",
    'rewrite:"silu -> sigmoid, mul"': "gated",
    "rewrite:relu": "fused",
    'is:removed rewrite:"removed clone"': "clone",
    "is:float": "mm",
    "is:int8": "bmm",
}
LOWERED = {
    "is:delegated": delegated,
    "is:fallback": fell_back,
    "has:status": is_op,
    "is:partial": "",
    "op:linear is:delegated": both(edge_op("linear"), delegated),
    "is:fallback -op:cumsum": lambda n: fell_back(n) and not edge_op("cumsum")(n),
    # A lowered stage counts from the first, so these are the work of `edit`.
    "is:modified op:cumsum": edge_op("cumsum"),
    "is:added op:abs": edge_op("abs"),
    "is:removed op:clone": "clone",
}
ANSWERS = {"exported": EXPORTED, "edited": EDITED, "lowered": LOWERED}
CASES = [(stage, query) for stage, answers in ANSWERS.items() for query in answers]

# What the message about each malformed query must say, in the stage "exported".
MALFORMED = {
    "colour:red": "There is no filter “colour:”",
    "op:": "Nothing follows “op:”",
    "mm -": "Nothing follows “-”",
    "flops>": "Nothing follows “flops>”",
    "flops>many": "“many” is not a number",
    "flops>>1": "“>1” is not a number",
    ">5": "compares nothing",
    "flop>1": "There is no overlay “flop”. Use one of flops, bytes",
    "has:flop": "There is no overlay “flop”",
    "owner>3": "holds text",
    "is:fallbak": "There is no “is:fallbak”",
    'op:"mm': "is not closed",
    "/conv": "is not closed",
    "shape:[1, 16": "is not closed",
    "shape:(1, 16": "is not closed",
    "/conv(/": "is not a regular expression",
}


def expected(stages, stage, query):
    """The graph that the matches are in, and their ids."""
    answer = ANSWERS[stage][query]
    home = "exported" if query.startswith("is:removed") else stage
    if isinstance(answer, str):
        assert set(answer.split()) <= stages.nodes[home].keys()
        return home, sorted(answer.split())
    ids = sorted(id for id, node in stages.nodes[home].items() if answer(node))
    assert ids, f"{query!r} was meant to find something."
    return home, ids
