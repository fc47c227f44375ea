"""Hears what ExecuTorch's partitioners are offered, and why they refuse a node.

`hearing` overhears the methods that `compat` names, so the state of logging does not matter.
`reasons` finds each offered node again in a later stage, and puts its refusal into words.
"""
