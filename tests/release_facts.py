"""What a Document holds, as JSON.

`samples/0.1/facts.json` holds what release 0.1 gave for each sample beside it.
"""


def of_node(node):
    fields = {
        "id": node.id,
        "target": node.target,
        "inputs": list(node.inputs),
        "shapes": [str(value.shape) for value in node.outputs],
        "module": node.module,
        "status": node.status,
        "source": [f"{frame.file}:{frame.line} {frame.code}" for frame in node.source],
        "values": {name: str(value) for name, value in node.values.items()},
        "notes": [note.title for note in node.notes],
        "blocks": [block.title for block in node.blocks],
    }
    return {name: value for name, value in fields.items() if value}


def of_compile(compile):
    return {
        "id": compile.id,
        "graphs": [graph.name for graph in compile.graphs],
        "breaks": [reason.text for reason in compile.breaks],
        "recompiles": [[r.subject, r.old, r.new] for r in compile.recompile_reasons],
    }


def of_delegation(report):
    return {
        "partitions": report.partitions,
        "fallbacks": [[each.op, len(each.nodes), each.reasons] for each in report.fallbacks],
        "fixes": [[list(fix.ops), fix.partitions_saved] for fix in report.fixes],
    }


def facts(doc):
    lowered = any(node.status for graph in doc.graphs for node in graph.walk())
    return {
        "graphs": [[graph.name, [of_node(node) for node in graph.walk()]] for graph in doc.graphs],
        "passes": [graph.made_by and graph.made_by.name for graph in doc.graphs],
        "changes": [dict(change.counts()) for change in doc.changes],
        "compiles": [of_compile(compile) for compile in doc.compiles],
        "delegation": of_delegation(doc.delegation()) if lowered else None,
        "warnings": list(doc.warnings),
    }
