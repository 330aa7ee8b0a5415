"""The name under which the tasks of an array that failed alike are counted together."""

from obit.cause.kinds import sign_in
from obit.cause.patterns import compiled
from obit.cause.wording import THEN_HUNG, WENT_ON, one_line
from obit.model.cause import LONGEST_MESSAGE, Cause, CauseKind

_LONGEST = 100
# These depend on the task, or on how much of the failure obit happened to see.
_CIRCUMSTANCES = (
    rf"^(?:step \S++: )?(?:rank \d++: )?|; [^;]*{WENT_ON}$|{THEN_HUNG}$| \((?:core"
    rf" dumped|pid \d++)\)"
    r"| \([^\s():]++:\d++\)"
)
_SIGNAL_BEFORE_WORDS = r"^[^:]*? was killed by SIG\w++: "
_WORD = r"[^\s'\"`()\[\]{}<>,;:=\u2018\u2019]++"
_VARIES = r"/|\d|\w\.[a-z]{1,5}\.?$"  # a path, a number or an id, or a file's name
_NAMES = r"SIG\w++$|[\w.]*(?:Error|Exception)$|lib[\w+-]++\.so|(?:u?int|b?float|utf-?)\d++$"


def group_key(cause: Cause) -> str:
    """Words to show, such as "CUDA out of memory", which hold no pid, number or path."""
    words = compiled(_CIRCUMSTANCES).sub("", cause.message[:LONGEST_MESSAGE])
    sign = sign_in(words)
    if sign and sign.group and sign.kind is cause.kind:
        return sign.group
    if cause.kind is CauseKind.OUT_OF_MEMORY:
        return "out of memory"
    command = cause.command or ""
    words = compiled(_SIGNAL_BEFORE_WORDS).sub("", words).removeprefix(f"{command}: ")
    varies, is_name = compiled(_VARIES).search, compiled(_NAMES).match
    words = compiled(_WORD).sub(
        lambda word: "…" if varies(w := word[0]) and w != command and not is_name(w) else w, words
    )
    # Lists of numbers differ in their lengths too.
    words = compiled(r"…(?:[ ,]++…)++").sub("…", words)
    return one_line(words[:_LONGEST].strip()) or str(cause.kind)
