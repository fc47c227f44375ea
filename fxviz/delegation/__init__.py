"""Says which ops a backend took, which fell back, and which fix would save the most partitions.

It reads the `status`, `partition` and `reason` that a reader put on each node, so it works for a
live lowering and for a saved file alike.

    delegation = delegation_of(doc[-1])
    delegation.total.fallback               # 12
    delegation.fixes[0].name                # "softplus"
    delegation.fixes[0].partitions_saved    # 3

`report` counts the ops and ranks the fixes. `fixes` finds the user's op behind each fallback, and
predicts the partitions that would be left if the backend took it. `borders` explains the quantise
and dequantise ops, which are never fixes. `summary` puts these figures in the Summary tab.
"""
