"""Why each compile went as it did: breaks, recompiles, specialised sizes, failures, caches, time.

`hearing` gives each record to the module that understands it, and what that finds is kept in the
compile's `Story`. `accounts` joins the attempts of a compile into what a Document stores, and
`marks` puts each finding on its node once the graph is read. A log and a live compile give the
same records. Only a `Witness`, which a live compile has, knows more.
"""
