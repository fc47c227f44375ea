"""Says what differs between two files, and which of `--fail-on`'s words got worse.

    found = difference(old, new, changes, checked_words(["fallbacks,breaks"]))
    print(found.report().text(), found.failed)

`lowerings` compares methods, `sizes` files, `traces` compiles, and `verdicts` what a run found. A
word that the files cannot answer is an error, so that a gate never passes without having looked.
"""

from .comparison import WORDS, Difference, checked_words, difference

__all__ = ["WORDS", "Difference", "checked_words", "difference"]
