"""Finds the nodes that match a query, and lists nodes as a data frame.

A Graph and a query go in, and nodes come out:

    search(graph, "op:mm -is:fallback flops>1e6")

`terms` splits the query and rejects a malformed one, `filters` turns each term into a test of a
node, and `nodes` chooses the baseline and orders the matches.

A saved page searches without Python, so `js/state/` implements the same language in `query.ts`,
`filters.ts` and `search.ts`. The cases in `tests/queries.py` run against both. Change the language
in both places, and add a case there.
"""
