"""Times fxviz beside its peers, on the same models in one run.

A suite is a module in `suites/` whose `rows(browser)` yields `report.Row`s. The peers are only
ever imported in their own environment, as subprocesses. Their files import nothing at the top
but the standard library and this package, so that one file can serve both sides.
"""
