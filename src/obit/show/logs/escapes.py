"""The escape sequences by which programs redraw their progress bars."""

import re

# Up (A, F) and down (B, E), by a count that may be left out.
VERTICAL = re.compile(rb"\x1b\[([0-9]{0,4})([ABEF])")
COLOUR = re.compile(rb"\x1b\[[0-9;:]{0,60}m")
# Text that can be seen, perhaps after colours, erasures and modes.
TEXT_FOLLOWS = rb"(?=(?>(?:\x1b\[[0-9;:?]{0,60}+[mKhl]){0,20})[^\x00-\x1f])"
# A return to the start of the line, with text that takes the place of what was there.
REDRAW = rb"(?:\r|\x1b\[[01]?G|\x1b\[[0-9]{3,4}D)" + TEXT_FOLLOWS


def rows_moved(count: bytes, letter: bytes) -> int:
    """How far a match of VERTICAL moves the cursor. Up is negative."""
    rows = max(int(count or 1), 1)
    return -rows if letter in b"AF" else rows
