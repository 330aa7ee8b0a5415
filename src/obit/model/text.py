"""Users' text: read from a file's bytes, and made safe to store and to show."""

import json

from obit.model.errors import BadInput


def decode_file(name: str, data: bytes) -> str:
    """The text of a file in UTF-8, UTF-16 or UTF-32, without its byte order mark, and with LF for
    CRLF. A byte that is not UTF-8 becomes a lone surrogate, as in a path. Raises BadInput.
    """
    try:
        text = data.decode(json.detect_encoding(data), "surrogateescape")
    except UnicodeDecodeError as error:  # half a character, which no escape can stand for
        begins = error.encoding[:6]
        raise BadInput(f"{name}: the file begins as {begins} but is not; save as UTF-8") from None
    return text.lstrip("\ufeff").replace("\r\n", "\n")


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
