"""Why a file was not imported."""

MAX_FAULTS = 20  # Enough to show a pattern. A file that is wrong throughout is refused without being read to its end.


class BadFile(Exception):
    """Nothing was written. Each fault is one line."""

    def __init__(self, *faults: str) -> None:
        super().__init__(*faults)
        self.faults = faults


class WrongEncoding(BadFile):
    """Whoever catches it knows how the user can name another."""


class Faults:
    def __init__(self) -> None:
        self._found: list[str] = []

    def add(self, row: int, cause: str, column: str | None = None) -> None:
        self._found.append(f"Row {row}, column {column}: {cause}" if column else f"Row {row}: {cause}")
        if len(self._found) >= MAX_FAULTS:
            raise BadFile(*self._found, "The rest of the file was not checked.")

    def raise_if_any(self) -> None:
        if self._found:
            raise BadFile(*self._found)


def quoted(value: object) -> str:
    """A user's text, short and with its control characters spelt out."""
    text = str(value)
    return repr(text if len(text) <= 40 else f"{text[:40]}...")
