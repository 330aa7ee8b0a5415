"""Users' text, made safe to store and to show."""


def storable(text: str) -> str:
    """Valid Unicode, which any JSON parser reads: a byte that is not UTF-8 becomes `\\xff`."""
    if text.isascii():
        return text
    try:
        return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeEncodeError:  # a surrogate that stands for no byte
        return text.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """One line that cannot drive a terminal: control characters become their escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in storable(text))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count} {noun if count == 1 else plural or noun + 's'}"
