"""Masks the numbers in generated code that may be a weight's.

Inductor writes a constant tensor of up to eight elements into the kernels that read it. Under
`freezing`, and in AOTInductor, a model's weights are such constants.
"""

from __future__ import annotations

import math
import re
from functools import lru_cache

from ....schema.graph import Graph

# Each constant has a variable of its own: `tmp7 = static_cast<float>(0.25)` in C++, and
# `tmp7 = tl.full([1], 0.25, tl.float32)` or `tmp7 = 0.25` in Triton.
_CONSTANT = re.compile(
    r"(\btmp\d+ = (?:[\w:.<>, ]+\((?:\[[\d, ]*\], )?)*)"
    r"(-?\d+\.?\d*(?:e[-+]?\d+)?|[Tt]rue|[Ff]alse)(?=[fLU]*(?:[),;]|$))",
    re.MULTILINE,
)


def without_constants(code: str, graph: Graph) -> str:
    """Keep only the constants that the graph shows anyway, as the arguments of its ops."""
    arguments = (value for node in graph.walk() for value in node.args.values())
    shown = {value for value in arguments if type(value) in (int, float)}

    @lru_cache
    def is_shown(literal: str) -> bool:
        # A kernel has a float in the precision of its tensors.
        return not literal.isalpha() and any(
            math.isclose(float(literal), value, rel_tol=1e-7) for value in shown
        )

    return _CONSTANT.sub(lambda found: found[0] if is_shown(found[2]) else f"{found[1]}…", code)
