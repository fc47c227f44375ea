"""Questions about a Document's graphs: search, tables and reports.

Graphs go in, and nodes, a data frame or a report come out. Nothing here knows which system a graph
came from.

A search has three steps. `terms` splits the query and refuses a malformed one, `filters` turns
each term into a test of a node, and `search` chooses the graph and the baseline and puts the
matches in order. The page must search with no Python at hand, so it has the same three files in
`js/state/`, where the first is called `query.ts`. The cases in `tests/queries.py` run against
both, so a change to the language is made in both and gets a case there.

A count that is shown beside a query is the number of nodes that the query finds. `delegation`
keeps to this in the tables that it makes for the Summary tab. `tables` makes the data frame, and
`overlays` checks the values that a user attaches.
"""
