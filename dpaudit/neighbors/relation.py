"""The interface of a neighbour relation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, Self

from dpaudit.base.declaration import Declared
from dpaudit.records import Records, Secrets
from dpaudit.records.domain import Record

Dataset = Hashable
DEFAULT_OFFSETS = (0, 1, 0.5)


@dataclass(frozen=True)
class Pair:
    """Two datasets that a chain of neighbouring datasets inside the domain connects.

    Args:
        dataset: the first dataset, in the relation's hashable form.
        neighbor: the second dataset.
        distance: the number of steps in the chain.
        recipe: any data that the relation needs to vary the pair. Equality ignores it.
    """

    dataset: Dataset
    neighbor: Dataset
    distance: int
    recipe: Any = field(default=None, compare=False)

    @property
    def sides(self) -> tuple[Dataset, Dataset]:
        return self.dataset, self.neighbor

    @property
    def key(self) -> frozenset[Dataset]:
        """A key that is equal for a pair and its reverse."""
        return frozenset(self.sides)

    def flipped(self) -> Pair:
        """Return the pair with `dataset` and `neighbor` swapped."""
        return Pair(self.neighbor, self.dataset, self.distance, self.recipe)


class Relation(Declared, ABC):
    """Base class of neighbour relations.

    A subclass defines `candidates`, `maker`, `show` and `restore`; the other methods are optional.
    Inside the auditor a dataset is hashable. `maker` and `show` convert it to the forms that the
    mechanism and the user see. A method that proposes pairs returns None in place of a pair that
    is outside the domain.
    """

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Self:
        if "records" in arguments and not isinstance(arguments["records"], Records):
            arguments = {**arguments, "records": Records.from_data(arguments["records"])}
        return super().from_arguments(arguments)

    # The verifier trusts these methods: an error in one can refute a correct claim.

    @abstractmethod
    def maker(self, dataset: Any) -> Callable[[], Any]:
        """Return a function that creates a fresh copy of the mechanism's input for `dataset`."""

    @abstractmethod
    def show(self, dataset: Any) -> Any:
        """Return `dataset` as the plain data that a witness stores."""

    @abstractmethod
    def restore(self, dataset: Any, neighbor: Any) -> Pair:
        """Rebuild a pair from a witness, and measure its distance again.

        Args:
            dataset: the first dataset, as `show` returns it.
            neighbor: the second dataset, in the same form.

        Returns:
            The pair. Its `distance` must never be below the true number of steps.

        Raises:
            UsageError: if no chain inside the domain connects the datasets.
        """

    def measure(self, dataset: Any, neighbor: Any) -> Pair:
        """Validate two datasets and measure their distance.

        Args:
            dataset: the first dataset, in its hashable form.
            neighbor: the second dataset.

        Returns:
            The pair. Its `distance` must never be below the true number of steps.

        Raises:
            UsageError: if no chain inside the domain connects the datasets.
        """
        return self.restore(self.show(dataset), self.show(neighbor))

    def stretch(self, pair: Pair, start: int, stop: int) -> Pair | None:
        """Select a part of the chain from `pair.dataset` to `pair.neighbor`.

        Args:
            pair: the ends of the chain. A relation may extrapolate beyond them.
            start: the number of steps from `pair.dataset` to the result's `dataset`.
            stop: the number of steps from `pair.dataset` to the result's `neighbor`.

        Returns:
            The pair of those two datasets, or None if the relation cannot build it.
        """
        return None

    def between(self, pair: Pair) -> Iterator[Dataset]:
        """Return the datasets of the chain of `pair`, without its two ends."""
        prefixes = (self.stretch(pair, 0, stop) for stop in range(1, pair.distance))
        return (prefix.neighbor for prefix in prefixes if prefix)

    def secrets(self, bits: int) -> list[Secrets]:
        """Return the sets of about 2^`bits` records from which a secret can be drawn."""
        return []

    def planted(self, record: Record, copies: int) -> Sequence[Pair | None]:
        """Build pairs that hold a secret record on one side only.

        Args:
            record: the secret record, from one of the sets that `secrets` returns.
            copies: the number of steps that each insert `record`.

        Returns:
            One pair for each way to insert it, in an order that does not depend on `record`.
            `dataset` holds the copies, and `neighbor` must be independent of `record`.
        """
        return ()

    def record_count(self, dataset: Any) -> int:
        """Return the number of records that the mechanism reads from `dataset`."""
        return 1

    @property
    def is_listed(self) -> bool:
        """True if the user listed every pair, and so expects each to be tried."""
        return False

    @property
    def fingerprint(self) -> str | None:
        """A short hash of the `around` dataset, or None if there is no such dataset."""
        return None

    @property
    def sealing_key(self) -> bytes | None:
        """A key that only holders of the `around` dataset can compute."""
        return None

    def drop_real_rows(self) -> Relation | None:
        """Return this relation without its `around` dataset, or None if it has no such form."""
        return self if self.fingerprint is None else None

    # These methods only guide the search, which calls them through `PairGenerator`.

    @abstractmethod
    def candidates(self, distances: Sequence[int], rng: Random) -> Iterable[Pair | None]:
        """Propose the pairs that the search starts with.

        Args:
            distances: the distances to aim for, the most useful first.
            rng: the source of all randomness.

        Returns:
            Pairs, the most likely to leak first.
        """

    @property
    def most_candidates(self) -> int:
        """The maximum number of initial pairs. Each costs search time, even with few runs."""
        return 160

    def mutate(self, pair: Pair, rng: Random) -> Pair | None:
        """Return `pair` with one small random change."""
        return None

    def changes(self, count: int, rng: Random) -> Sequence[Any]:
        """Return up to `count` distinct changes that one step can make, such as added records."""
        return ()

    def changed(self, pair: Pair, changes: Sequence[Any], steps: int = 1) -> Pair | None:
        """Return `pair` with its change replaced by `changes`, each repeated for `steps` steps."""
        return None

    def crowded(self, pair: Pair, changes: Sequence[Any]) -> Pair | None:
        """Return the change of `pair`, applied to a dataset that already holds all `changes`."""
        return None

    def outlier(self, pair: Pair, steps: int) -> Pair | None:
        """Return a few equal records, with and without `steps` copies of a very different one."""
        return None

    def farther(self, pair: Pair, distance: int) -> Pair | None:
        """Return `pair` with its change repeated up to `distance` steps, within the domain."""
        return self.stretch(pair, 0, distance)

    def shortened(
        self, pair: Pair, distance: int, places: Iterable[float] = DEFAULT_OFFSETS
    ) -> Iterator[Pair | None]:
        """Return subchains of `distance` steps, at offsets `places` from 0 (start) to 1 (end)."""
        starts = (int(offset * (pair.distance - distance)) for offset in places)
        return (self.stretch(pair, start, start + distance) for start in starts)

    def simpler(self, pair: Pair) -> Iterable[Pair | None]:
        """Return variants of `pair` that are easier to read, the simplest first."""
        return ()


class BuiltinRelation(Relation):
    """A relation whose pairs come from its subclass of `PairGenerator`."""

    def candidates(self, distances: Sequence[int], rng: Random) -> Iterable[Pair | None]:
        raise NotImplementedError(
            f"{type(self).__name__} does not propose pairs itself. Call "
            "dpaudit.search.generators.create_builtin_generator(relation).generate_pairs()."
        )
