"""The table of what programs say when they fail. `row.py` explains a row.

A line belongs to the first row that matches it, so the particular come before the general.
"""

from obit.cause.recognisers import builds, general, languages, native, parallel, python, shells

RECOGNISERS = (
    general.OBITS_OWN,
    *shells.NOTICES,
    *parallel.NOTICES,
    *python.ROWS,
    *parallel.ROWS,
    *native.ROWS,
    *languages.ROWS,
    *builds.ROWS,
    *shells.ROWS,
    *general.ROWS,
)
