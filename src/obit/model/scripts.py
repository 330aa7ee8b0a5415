"""The scripts that a command names, and fingerprints by which an edit of one is noticed."""

_SUFFIXES = (".py", ".sh", ".bash", ".R", ".r", ".jl", ".js", ".pl", ".rb", ".lua", ".ipynb")


def is_script(word: str) -> bool:
    return word.endswith(_SUFFIXES) and not word.startswith("-") and "=" not in word
