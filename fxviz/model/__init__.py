"""The records that every source becomes, and all that the other layers share.

A `Contents` holds `Graph`s of `Node`s, the `Change`s between them, and `Overlay`s of values.
Readers make graphs with a `GraphBuilder`, and analyses add to them with `Annotations`.
`Reader` and `Snapshot` are the protocols that sources fulfil, and `codec/` turns records into
bytes and back. Nothing here imports a source, a notebook or a browser.
"""
