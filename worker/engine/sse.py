"""Splits vLLM's stream into events."""


class EventSplitter:
    """Works on bytes: a read may end inside a character, and U+2028 is no line break here."""

    def __init__(self) -> None:
        self._unfinished_line: list[bytes] = []
        self._data: list[bytes] = []

    def feed(self, read: bytes) -> list[bytes]:
        """The data of every event that this read completes."""
        self._unfinished_line.append(read)
        if b"\n" not in read:
            return []
        *lines, rest = b"".join(self._unfinished_line).split(b"\n")
        self._unfinished_line = [rest]
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:].strip())
            elif self._data and line in (b"", b"\r"):
                events.append(b"\n".join(self._data))
                self._data = []
        return events
