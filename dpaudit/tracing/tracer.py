"""Examines pairs one by one, learns what each draw is for, and keeps the worst that it has seen."""

import math
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from dpaudit.claims import Claim
from dpaudit.neighbors import Pair
from dpaudit.options import ERRORS
from dpaudit.tracing import findings, leaks, overspends, probes, rankings, rejections, responses
from dpaudit.tracing.alignment import sites_of
from dpaudit.tracing.comparison import Comparison, compare
from dpaudit.tracing.findings import Finding
from dpaudit.tracing.laws import INTEGER_KINDS
from dpaudit.tracing.places import Site
from dpaudit.tracing.session import Session
from dpaudit.tracing.tape import Plan, Tape

_EXTREME_EVERY = 4
_MOST_TRIES = 3
_SEED_CALLS, _STEADY_CALLS = 24, 10


class Tracer:
    def __init__(self, session: Session, claim: Claim) -> None:
        self.session, self.claim = session, claim
        self.pairs = 0
        self.untried = 0
        """Of the pairs that the user listed."""
        self.worst: Comparison | None = None
        """The consistent comparison that spends most."""
        self.overspend: tuple[Finding, Comparison] | None = None
        self.doubts: dict[Finding, Comparison] = {}
        self.unjudged: Comparison | None = None
        self.has_unchecked_noise = False
        """Remains True if the calls run out during the check for a fixed seed."""
        self.failure: Tape | None = None
        self._tries: Counter[object] = Counter()
        self._enumerates = False
        self._highest_judged = 0.0

    @property
    def is_done(self) -> bool:
        """Whether no other pair could be worse."""
        found = self.overspend and self.overspend[1]
        return bool(found and (not found.is_consistent or found.spent == math.inf))

    def examine(self, pair: Pair) -> Comparison | None:
        """Measure direct neighbours, and judge whatever is amiss. None if both calls raised."""
        self.pairs += 1
        plan = Plan(is_extreme=self.pairs % _EXTREME_EVERY == 0)
        found = self.measure(pair.flipped() if self.session.rng.random() < 0.5 else pair, plan)
        self.unjudged = found
        examined = self._examined(found)
        self.unjudged = None
        return examined

    def _examined(self, found: Comparison) -> Comparison | None:
        errors = [tape for tape in (found.original, found.replay) if tape.error is not None]
        if errors and (ERRORS in self.session.ignore or (errors[1:] and not found.differences)):
            self.failure = self.failure or errors[0]
            return None
        if self.worst is None and self._may("control"):
            self._control(found, 1)
        if found.is_consistent and self._is_worst(found) and found.moves.is_moved.any():
            found = self._again(found)
        if not found.is_consistent or (found.is_over and self._is_worst(found)):
            found = self._judged(self._reconsidered(found))
        for doubt in found.doubts:
            self.doubts.setdefault(doubt, found)
        if found.is_consistent:
            if self._is_worst(found):
                self.worst = found
            self._check_noise(found)
        return found

    def measure(self, pair: Pair, plan: Plan, verifies: bool = False) -> Comparison:
        """Compare a pair, and apply the rules for sums, rankings and randomized response."""
        found = compare(self.session, self.claim, pair, plan, verifies)
        if self._learns_sums(found, verifies or self.pairs.bit_count() == 1):
            again = Plan(found.original, is_extreme=plan.is_extreme, matches_by_site=True)
            found = compare(self.session, self.claim, pair, again, verifies)
        if self._enumerates or found.differences or found.doubts or found.selections[1:]:
            is_response = self._enumerates or bool(found.differences)
            is_response |= not found.original.noise and found.is_over
            if is_response and self._tries["response"] < 4 * _MOST_TRIES:
                has_differed, is_applied = bool(found.differences), responses.apply(found)
                self._enumerates |= is_applied and has_differed
                self._tries["response"] += not is_applied and bool(found.original.choices)
        if found.is_consistent:
            rejections.apply(found)
            rankings.apply(found)
            self.session.moved |= found.moved_sites
        return found

    def judge_overspend(self, found: Comparison) -> Finding:
        return overspends.judge(found, lambda plan: self.measure(found.pair, plan))

    def _again(self, found: Comparison) -> Comparison:
        """With the same draws, so that whatever was amiss cannot vanish by chance."""
        plan = Plan(found.original, is_extreme=found.is_extreme, matches_by_site=True)
        return self.measure(found.pair, plan, True)

    def _is_worst(self, found: Comparison) -> bool:
        if self.worst is None:
            return True
        # A usual path is the better one to show.
        margin = 1 - 1e-9 if self.worst.is_extreme > found.is_extreme else 1 + 1e-7
        return found.spent > self.worst.spent * margin

    def _may(self, what: object, most: int = _MOST_TRIES) -> bool:
        self._tries[what] += 1
        return self._tries[what] <= most

    def _learns_sums(self, found: Comparison, checks_again: bool) -> bool:
        """Finds out which sums are the only use of their terms. Whether that changed anything."""
        sums, tape = self.session.roles.sums, found.original
        before = {operation for operation, is_closed in sums.items() if is_closed}
        for merge in tape.merges:
            if (tape.roots.is_reused[merge.kept] | tape.roots.is_reused[merge.other]).any():
                sums[merge.operation] = False
        for operation in dict.fromkeys(merge.operation for merge in tape.merges):
            if tape.error is None and (operation not in sums or (checks_again and sums[operation])):
                sums[operation] = probes.is_only_summed(found, operation)
        after = {operation for operation, is_closed in sums.items() if is_closed}
        return before != after

    def _control(self, found: Comparison, tries: int) -> bool:
        """Whether a replay on the same dataset differs."""
        dataset = found.pair.dataset
        if doubt := leaks.unseen_draw(self.session, dataset, found.original, tries):
            self.doubts.setdefault(doubt, found)
            found.differences = list(filter(self.session.is_stable, found.differences))
            found.selections = [s for s in found.selections if s.site not in self.session.unsteady]
            self.session.moved -= self.session.unsteady
        return doubt is not None

    def _explores(self, found: Comparison) -> bool:
        """Whether a branch that no earlier call took ran code that was not traced yet."""
        before = self.session.traced
        for dataset in found.pair.sides:
            self.session.call(dataset, Plan(found.original), explores=True)
        return self.session.traced != before

    def _reconsidered(self, found: Comparison) -> Comparison:
        """The same pair under the reading of the code that explains it best."""
        if not found.is_consistent and self._may("control after a difference", 2 * _MOST_TRIES):
            if self._explores(found):
                found = self._again(found)
            if not found.is_consistent:
                self._control(found, 2)
        for undo in self._changes_of_role(found):
            other = self._again(found)
            trials = (self.measure(found.pair, Plan(is_extreme=True), True) for _ in range(2))
            is_better = other.is_consistent and (
                not found.is_consistent or other.spent < found.spent * 0.999
            )
            is_better &= not found.is_consistent or other.moved_sites <= found.moved_sites
            if is_better and all(trial.is_consistent for trial in trials):
                found, self.worst = other, None
                if not found.is_over:
                    break
            else:
                undo()
        return found

    def _changes_of_role(self, found: Comparison) -> Iterator[Callable[[], None]]:
        """Makes each change in turn. Any reading under which the outputs agree bounds the loss."""
        roles, tape = self.session.roles, found.original
        if not found.is_matched or (found.is_consistent and not found.is_over):
            return
        is_exact = all(roles.laws[law].is_exact for law in set(found.moves.law.tolist()))
        for operation in dict.fromkeys(merge.operation for merge in tape.merges):
            is_suspect = roles.sums.get(operation) and not (found.is_consistent and is_exact)
            if is_suspect and self._may(("sum", operation)):
                roles.sums[operation] = False
                yield lambda: roles.sums.update({operation: True})  # noqa: B023
        roots = np.array(tape.noise, int)
        shared = sites_of(tape, roots[tape.roots.is_reused[roots]])
        sites = shared if found.is_consistent else sites_of(tape, roots) | roles.public
        for site in sorted(sites, key=lambda site: (site not in shared, site)):
            if self._may(("public", site)):
                roles.public ^= {site}
                yield lambda: roles.public.symmetric_difference_update({site})  # noqa: B023

    def _judged(self, found: Comparison) -> Comparison:
        if found.is_consistent:
            is_higher = found.spent > self._highest_judged * 1.2
            if not found.is_over or self.overspend or not (self._may("budget") or is_higher):
                return found
            self._highest_judged = max(self._highest_judged, found.spent)
            # A choice from a model whose fit varies by itself only looks as if the data moved it.
            rests_on_picks = not found.exceeds(found.spent_by(found.moves, []))
            tries = _STEADY_CALLS if rests_on_picks and found.original.noise else 1
            if self._control(found, tries) or self._explores(found):
                found = self._again(found)
                if not (found.is_consistent and found.is_over):
                    return found
            finding = self.judge_overspend(found)
        else:
            kind = found.is_matched, found.is_extreme, tuple(found.differences[:1])
            if not (self._may(kind, 2) and self._may(kind[:2], 3 * _MOST_TRIES)):
                return found
            finding = leaks.judge(found)
        self._record(finding, found)
        return found

    def _record(self, finding: Finding, found: Comparison) -> None:
        if finding.is_overspend:
            self.overspend = finding, found
        else:
            self.doubts.setdefault(finding, found)

    def _check_noise(self, found: Comparison) -> None:
        """Checks that the noise of each step is fresh, and is drawn from the law that it names."""
        tape, moves = found.original, found.moves.part(found.moves.is_moved)
        examined = tape.roots.examined[moves.root]
        for root in moves.root[(examined > 0) & (examined < moves.cell)][:1]:
            reason = "The code looks at this noise before it adds it, which may change its law."
            self._record(findings.at(tape.draw_of(root).site, "not-understood", reason), found)
        if (moves.ratio != 1).any() and not found.is_over:
            site = tape.draw_of(moves.root[moves.ratio != 1][0]).callers
            reason = "The scale of this noise depends on the data, though by little on these pairs."
            self._record(findings.at(site, "not-understood", reason), found)
        sites = [site for site in sorted(found.moved_sites) if self._may(("fresh", site), 1)]
        self.has_unchecked_noise = bool(sites)
        if sites and not self.overspend and (finding := self._stale(found, sites)):
            self._record(finding, found)
        self.has_unchecked_noise = False

    def _stale(self, found: Comparison, sites: list[Site]) -> Finding | None:
        first = self.session.call(found.pair.dataset)
        drawn = first.roots.drawn[first.noise[:2000]]
        drawn = np.sort(drawn[np.abs(drawn % 1 - 0.5) < 0.499])
        is_precise = np.abs(first.cells.base[first.roots.born[first.noise]]).max(initial=0) < 1e6
        if is_precise and (np.diff(drawn) < 1e-13).any():
            return findings.at(sites[0], "not-understood", "Two draws in one call are the same.")
        sites = [site for site in sites if _drawn(first, site)]
        for _ in range(_SEED_CALLS):
            if not sites:
                return None
            tape = self.session.call(found.pair.dataset)
            sites = [site for site in sites if _drawn(tape, site) == _drawn(first, site)]
        if not sites:
            return None
        reason = "This draw is the same in every call, as a fixed seed makes it"
        if leaks.certain_difference(found, (first, self.session.call(found.pair.neighbor))):
            found.differences = ["output"]
            return findings.at(sites[0], "seed", f"{reason}, so it hides nothing.")
        laws = [draw.law for draw in first.draws if draw.site == sites[0] and draw.law.is_known]
        is_chance = all(law.kind in INTEGER_KINDS and law.width < 1 for law in laws)
        return None if is_chance else findings.at(sites[0], "not-understood", f"{reason}.")


def _drawn(tape: Tape, site: Site) -> list[float]:
    roots = tape.roots_at(site)
    picks = [pick for choice in tape.choices if choice.site == site for pick in choice.picks]
    has_noise = tape.cells.factor[tape.roots.born[roots]] != 0
    return [*tape.roots.drawn[roots[has_noise]].tolist(), *picks]
