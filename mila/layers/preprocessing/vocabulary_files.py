"""Reading texts, and vocabularies with a token on each line."""

from pathlib import Path


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"Cannot read {path}: {error}. Save it as UTF-8.") from error


def tokens_in(path: Path) -> list[str]:
    """The lines without the spaces that end them, unless those are a whole token or tell two tokens apart."""
    lines = read_text(path).split("\n")
    while lines and len(lines[-1]) != 1 and not lines[-1].strip(" \t"):
        lines.pop()
    trimmed = [line.rstrip(" \t") or line for line in lines]
    return trimmed if len(set(trimmed)) == len(set(lines)) else lines
