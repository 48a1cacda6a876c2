"""The entry to `score run` and `scorer.run`. The steps of a run are in `job.py`.

This module imports nothing slow, so that `_SUCCESS` is withdrawn in a run's first moments.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from scorer.errors import UsageError
from scorer.jobs.lock import withdraw_previous_success
from scorer.jobs.shard import Shard

if TYPE_CHECKING:
    from scorer.jobs.summary import Summary
    from scorer.model.loaded import ModelSources


def run(
    source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    output: str | os.PathLike[str] | None = None,
    *,
    model: "ModelSources | None" = None,
    **keywords: Any,
) -> "Summary":
    """Score files, folders or globs. The keywords are the options of `score run`.

    `model` may be a list of models, or a dict of them by name, to score with all in one pass.
    A failure raises `ScoreError`, with a `summary` if the run got as far as its files.
    """
    output = None if output is None else os.fspath(output)
    # However the run ends from here on, even by SIGKILL, a job that waits for `_SUCCESS` cannot
    # mistake the previous run's files for this one's.
    previous_success = None
    if output and not keywords.get("dry_run"):
        shard = None
        with suppress(UsageError):  # There is no shard, or the check of the options refuses it.
            shard = Shard.of(keywords.get("shard"))
        previous_success = withdraw_previous_success(output, shard)

    # Importing Numba here, while the call stack is shallow, saves 0.15 s. CPython allocates its
    # frame stack in blocks, and maps and unmaps one for each call that crosses a block's end. Under
    # the job's own nested imports, a hot loop in Numba's import sits on such a boundary.
    import numba  # noqa: F401

    from scorer.jobs.job import run_job

    return run_job(source, output, model, keywords, previous_success)
