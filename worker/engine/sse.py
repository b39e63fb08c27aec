"""Splits vLLM's stream of server-sent events (SSE) into the data of each event."""


class EventSplitter:
    """Splits bytes, not text: a read may end inside a character, and U+2028 ends no line."""

    def __init__(self) -> None:
        self.buffered = 0  # bytes of the event that is still arriving
        self._unfinished_line: list[bytes] = []
        self._data: list[bytes] = []

    def feed(self, read: bytes) -> list[bytes]:
        """Take the next bytes, and return the data of each event that they complete."""
        self._unfinished_line.append(read)
        self.buffered += len(read)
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
        if not self._data:
            self.buffered = len(rest)
        elif events:
            self.buffered = len(rest) + sum(map(len, self._data))
        return events
