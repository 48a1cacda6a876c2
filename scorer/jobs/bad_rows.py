"""The file of `--bad-rows`: every input's malformed rows, as they were written."""

import shutil

from scorer.errors import ScoreError, UsageError
from scorer.jobs.plan import Plan, Task, lies_in
from scorer.jobs.state import Receipt, State, mark_of
from scorer.jobs.worker import Result
from scorer.places import Place, is_hidden


class BadRows:
    def __init__(self, place: Place, plan: Plan, overwrite: bool) -> None:
        in_use = [plan.output, *(task.source for task in plan.tasks)]
        if any(lies_in(place, other) for other in in_use) or (
            not is_hidden(place.name) and any(lies_in(place, root) for root in plan.folders)
        ):
            raise UsageError(f"{place} is among the inputs or outputs; put --bad-rows elsewhere.")
        self._ledger = State(place, False).ledger(Task(place, place))
        signature = place.signature()
        if signature and signature[0] and not (overwrite or self._ledger.receipt()):
            raise ScoreError(
                f"{place} was not written by score; pass --overwrite to replace it, or change "
                "--bad-rows."
            )

    def gather(self, results: list[Result]) -> None:
        with self._ledger.task.output.published() as file:
            for result in sorted(results, key=lambda result: result.ledger.name):
                if result.bad_rows:
                    with result.ledger.bad_rows.open() as rows:
                        shutil.copyfileobj(rows, file)
            self._ledger.record(Receipt("", None, "", "", [], 0, mark_of(file)))
