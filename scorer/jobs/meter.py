"""How far a run has come, from the rows that any thread finishes in any file."""

import threading

from scorer.compute.progress import Show


class Meter:
    """Files weigh as much as their sizes."""

    def __init__(self, show: Show, total_size: int) -> None:
        self._show = show
        self._total_size = total_size
        self._lock = threading.Lock()
        self._rows = self._size = self._resumed_size = 0.0

    def add(self, rows: float, size: float, resumed_size: float = 0) -> None:
        with self._lock:
            self._rows += rows
            self._size += size
            self._resumed_size += resumed_size
            total = self._total_size
            self._show(self._size / total, f"{self._rows:,.0f} rows", self._resumed_size / total)


class FileMeter:
    """Estimates the size of a file's rows from the part of it that has been read."""

    def __init__(self, meter: Meter, size: int) -> None:
        self._meter = meter
        self._size = size
        self._lock = threading.Lock()
        self._rows_read = 0
        self._share_read = 0.0
        self._rows = self._size_done = self._resumed_rows = self._resumed_size = 0.0

    def read(self, rows: int, share: float) -> None:
        """Count a batch that ends at this share of the file."""
        with self._lock:
            self._rows_read += rows
            self._share_read = max(self._share_read, share)

    def advance(self, rows: float, is_resumed: bool = False) -> None:
        with self._lock:
            row_size = self._size * self._share_read / max(1, self._rows_read)
            resumed_rows = self._resumed_rows + (rows if is_resumed else 0)
            self._move_to(self._rows + rows, resumed_rows, row_size)

    def finish(self, rows: int, resumed_rows: int) -> None:
        with self._lock:
            if rows:
                self._move_to(rows, resumed_rows, self._size / rows)
            else:
                self._meter.add(-self._rows, self._size - self._size_done)

    def _move_to(self, rows: float, resumed_rows: float, row_size: float) -> None:
        size, resumed_size = rows * row_size, resumed_rows * row_size
        self._meter.add(
            rows - self._rows, size - self._size_done, resumed_size - self._resumed_size
        )
        self._rows, self._resumed_rows = rows, resumed_rows
        self._size_done, self._resumed_size = size, resumed_size
