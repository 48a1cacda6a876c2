"""The file of `--bad-rows`: every input's malformed rows, as they were written."""

import shutil
from collections.abc import Iterable
from dataclasses import replace

from scorer.errors import ScoreError, UsageError
from scorer.jobs.plan import Plan, Task, lies_in
from scorer.jobs.state import Ledger, Receipt, State, mark_of
from scorer.jobs.worker import Result
from scorer.storage.listing import is_hidden
from scorer.storage.places import Place


class BadRows:
    def __init__(self, place: Place, plan: Plan, overwrite: bool) -> None:
        in_use = [plan.output, *(task.source for task in plan.tasks)]
        if any(lies_in(place, other) for other in in_use) or (
            not is_hidden(place.name) and any(lies_in(place, root) for root in plan.folders)
        ):
            raise UsageError(f"{place} is among the inputs or outputs; put --bad-rows elsewhere.")
        self._ledger = State(place, False).ledger(Task(place, place))
        self._owner = replace(self._ledger, task=Task(plan.output, place)).source
        signature, receipt = place.signature(), self._ledger.receipt()
        if (
            signature
            and signature[0]
            and not (overwrite or (receipt and receipt.source == self._owner))
        ):
            raise ScoreError(
                f"{place} does not hold the bad rows of this output; pass --overwrite to replace "
                "it, or change --bad-rows."
            )

    def gather(self, results: list[Result], earlier: Iterable[Ledger]) -> None:
        """Write this run's rows, and those of files that other runs put in the same output."""
        ledgers = [result.ledger for result in results if result.bad_rows]
        others = [*earlier, *(result.ledger for result in results if result.problem)]
        ledgers += [ledger for ledger in others if (r := ledger.receipt()) and r.bad_rows]
        with self._ledger.task.output.published() as file:
            for ledger in sorted(ledgers, key=lambda ledger: ledger.name):
                with ledger.bad_rows.open() as rows:
                    shutil.copyfileobj(rows, file)
            self._ledger.record(Receipt(self._owner, None, "", "", [], 0, mark_of(file)))
