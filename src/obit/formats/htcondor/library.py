"""HTCondor's own package, which evaluates ClassAd expressions and macro functions.

It is never handed a whole file. Its parser runs the commands that a file names, gives no line for
an error, reads only the first `queue` statement and never returns from macros that name each other.
"""

import os
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from obit.formats.source import MAX_NESTING, TOO_DEEP
from obit.model.errors import BadInput, ObitError
from obit.model.text import storable

_LONGEST_EXPRESSION = 20_000  # its parser and evaluator recurse on the C stack


@cache
def packages() -> tuple[Any, Any]:
    """`htcondor2` and `classad2`, with no pool's configuration and no change to the environment."""
    configured = os.environ.get("CONDOR_CONFIG")
    os.environ["CONDOR_CONFIG"] = os.devnull
    try:
        import classad2
        import htcondor2
    except ImportError:  # it is an extra
        raise ObitError(
            "HTCondor's files need the htcondor package; install the extra, obit[htcondor], on a"
            " Python for which it has a wheel (3.11 to 3.14)"
        ) from None
    finally:
        del os.environ["CONDOR_CONFIG"]
        if configured is not None:
            os.environ["CONDOR_CONFIG"] = configured
    return htcondor2, classad2


@lru_cache(maxsize=1024)
def expression(text: str) -> Any:
    classad = packages()[1]
    if len(text) > _LONGEST_EXPRESSION:
        raise BadInput(f"an expression may have {_LONGEST_EXPRESSION} characters at most")
    depth = 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if depth > MAX_NESTING:
            raise BadInput(TOO_DEEP)
    try:
        return classad.ExprTree(storable(text))
    except classad.ClassAdException:  # it says no more than that it could not parse
        raise BadInput(f"{text!r} is neither a value of that kind nor an expression") from None


def evaluate(text: str, attributes: Mapping[str, str]) -> object:
    """The value of an expression in a job ad, or None if it is undefined."""
    if text.isascii() and text.isdigit() and len(text) < 19:
        return int(text)
    classad = packages()[1]
    ad = classad.ClassAd()
    for name, value in attributes.items():
        ad[name] = expression(value)
    try:
        result = expression(text).eval(ad)
    except classad.ClassAdException:  # it ran past its own limit on depth
        result = classad.Value.Error
    if result is classad.Value.Error:
        raise BadInput(f"{text!r} evaluates to an error")
    return None if result is classad.Value.Undefined else result


def call(function: str, macros: Mapping[str, str]) -> str:
    """The value of one macro function, such as `$Fn(file)`, over macros that hold no others."""
    submit = packages()[0].Submit()
    for name, value in macros.items():
        submit[name] = storable(value)
    # The brackets tell an empty result from a failure.
    submit["obit.result"] = f"[{storable(function)}]"
    try:
        result: str = submit.expand("obit.result")
    except KeyError:  # how it reports any failure
        raise BadInput(f"the macro {function} cannot be evaluated") from None
    return result[1:-1]
