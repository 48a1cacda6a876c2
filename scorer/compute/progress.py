"""A progress bar on a terminal, and nothing in a log."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(title: str, wanted: bool = True) -> Iterator[Callable[[float, str], None]]:
    """Give a function that takes the share done and a remark."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda share, remark: None
        return
    from tqdm import tqdm

    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    with tqdm(total=1.0, desc=title, bar_format=layout, leave=False) as bar:

        def show(share: float, remark: str) -> None:
            bar.set_postfix_str(remark, refresh=False)
            bar.update(share - bar.n)

        yield show
