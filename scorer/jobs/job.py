"""The steps of a run whose files are known: review, score, prune, and close the folder."""

from scorer.jobs.bad_rows import BadRows
from scorer.jobs.counts import Counts
from scorer.jobs.dispatch import score_files
from scorer.jobs.folder import OutputFolder, remove_drafts
from scorer.jobs.options import Options
from scorer.jobs.plan import Plan
from scorer.jobs.review import review, review_columns
from scorer.jobs.state import StateFolder
from scorer.jobs.success import withdraw_success
from scorer.jobs.summary import Summary
from scorer.jobs.survey import Survey, survey
from scorer.model.loaded import Model
from scorer.model.scorers import Scorer
from scorer.storage.places import place_of


class Job:
    def __init__(
        self,
        plan: Plan,
        state: StateFolder,
        related: list[StateFolder],
        scorer: Scorer,
        options: Options,
    ) -> None:
        """Find out what there is to do, and change nothing. A dry run goes no further."""
        self._plan = plan
        self._related = related
        self._scorer = scorer
        self._options = options
        self._bad_rows = None
        if options.bad_rows:
            self._bad_rows = BadRows(place_of(options.bad_rows), plan, options.overwrite)
        states = [state.state_of(files) for files in plan.files]
        self._results, self._pending = review(states, scorer, options)
        self._others = Survey()
        self._folder = None
        if plan.is_folder:
            self._others = survey(
                state, related, states, plan.inputs, scorer.identity, options.fingerprint()
            )
            self._folder = OutputFolder(plan, state, related, self._others, options)

    def carry_out(self, loaded: Model | None) -> str | None:
        """Return what makes the run fail as a whole, apart from the problems of single files."""
        if self._folder:
            self._folder.begin(self._results, self._pending)
        elif self._pending:
            withdraw_success(self._related)
        if self._pending:
            self._score(loaded)
            # A new file may have brought a key or a wider type, which earlier outputs lack.
            self._results, self._pending = review_columns(self._results)
        if self._pending and self._folder:
            self._folder.begin(self._results, self._pending)
            self._score(loaded)

        results = self._results
        refusal = self._nothing_scored()
        if refusal:  # Later runs over other partitions must not take these files for good ones.
            results = [result._replace(status="gated", problem=refusal) for result in results]
        if self._folder and self._options.prune:
            self._folder.prune(results)
        if self._bad_rows:
            self._gather_bad_rows(self._bad_rows)
        if self._folder:
            self._folder.finish(results)
            # With --prune, only a file that failed can have left the old outputs standing.
            if not (self._options.prune and any(result.problem for result in results)):
                refusal = refusal or self._folder.refusal()
        elif results[0].status == "scored":
            results[0].state.sync()
        return refusal

    def report(self) -> None:
        if self._folder:
            self._folder.report()

    def summary(self, seconds: float) -> Summary:
        orphans = self._folder.orphans if self._folder else []
        obstacles = self._folder.obstacles if self._folder else []
        pending = self._pending if self._options.dry_run else []
        return Summary.of(
            self._results,
            self._scorer,
            seconds,
            output=str(self._plan.output),
            orphans=[str(state.files.output) for state in orphans],
            not_current=[{"file": name, "reason": reason} for name, reason in obstacles],
            pending=[{"input": str(p.state.files.source), "reason": p.reason} for p in pending],
        )

    def _score(self, loaded: Model | None) -> None:
        outputs = [item.state.files.output for item in self._pending]
        is_only_file = len(self._plan.files) == 1
        remove_drafts(outputs)  # An earlier run may have been killed.
        self._results += score_files(
            self._pending, self._scorer, loaded, self._options, is_only_file
        )
        if self._options.ray:  # A worker may have been killed.
            remove_drafts(outputs)

    def _nothing_scored(self) -> str | None:
        if any(result.problem for result in self._results):
            return None
        counts = Counts.total([result.counts for result in self._results])
        bad_rows = sum(result.bad_rows for result in self._results)
        return counts.why_nothing_scored(self._scorer, bad_rows, "the input")

    def _gather_bad_rows(self, bad_rows: BadRows) -> None:
        current = [r.state for r in self._results if r.bad_rows and not r.problem]
        earlier = self._others.outputs + [r.state for r in self._results if r.problem]
        first_input = [files.source for files in self._plan.files[:1]]
        bad_rows.gather(current, earlier, first_input + self._options.joined_files)
