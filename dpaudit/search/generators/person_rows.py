"""Generates, mutates and simplifies the rows of synthetic people, before they have ids."""

import itertools
import math
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

from dpaudit.neighbors.edit_scripts import count_records, merge_runs
from dpaudit.neighbors.person_tables import PersonRows, repeat_rows, trim_rows
from dpaudit.records import Rows
from dpaudit.records.rows import replace_cell
from dpaudit.search.generators.costs import assign_costs

BackgroundFactory = Callable[[PersonRows], list[PersonRows]]
"""Takes the rows of the added person, and returns the other people in the table."""

_MAX_GROUPS = 40


def generate_people(domain: Rows, max_rows: int, rng: Random) -> list[tuple[float, PersonRows]]:
    """Return `(cost, person)` items that exceed likely limits on rows, groups or values."""
    notable = domain.notable()
    default, opposite = notable[0], notable[:2][-1]
    group_rows = assign_costs(_generate_group_rows(domain, min(_MAX_GROUPS, max_rows), rng), 0.4)
    options = [
        (0, repeat_rows([opposite], 30)),
        (0.6, repeat_rows([opposite], 1)),
        (1.8, repeat_rows([opposite], 3)),
        (0.9, repeat_rows([opposite], 1000)),
        (1.2, repeat_rows([default], 30)),
        (2, repeat_rows([default], 1)),
        *((0.3 + cost, repeat_rows(rows)) for cost, rows in group_rows),
        *((1.5 + cost, repeat_rows(rows[:8], 8)) for cost, rows in group_rows),
        (2, repeat_rows(domain.extremes(), 8)),
        *((1.5 + cost, repeat_rows([row], 8)) for cost, row in assign_costs(notable[2:12], 0.4)),
    ]
    costs: dict[PersonRows, float] = {}
    for cost, person in sorted(options, key=lambda option: option[0]):
        costs.setdefault(trim_rows(person, max_rows), cost)
    return [(cost, person) for person, cost in costs.items()]


def generate_background_people(domain: Rows, rng: Random) -> list[tuple[float, BackgroundFactory]]:
    """Return `(cost, factory)` items for the other people in the table."""
    notable = domain.notable()
    default, opposite = repeat_rows(notable[:1]), repeat_rows(notable[:2][-1:])
    random_people = [
        repeat_rows([domain.draw(rng) for _ in range(rng.randint(1, 4))]) for _ in range(20)
    ]

    def fill_groups(count: int) -> BackgroundFactory:
        """Put `count` people, with one row each, in each group of the added person."""
        return lambda added: [repeat_rows([row]) for row, _ in added for _ in range(count)]

    return [
        (0, lambda _: []),
        (0.5, fill_groups(1)),
        (1.2, fill_groups(10)),
        (1.2, lambda _: [default] * 10),
        (1.8, lambda added: [added] * 5),
        (2, lambda _: random_people),
        (2.2, lambda _: [default, opposite] * 50),
        (2.5, fill_groups(3)),
        (3, fill_groups(40)),
    ]


def mutate_person(person: PersonRows, domain: Rows, rng: Random) -> PersonRows:
    runs = list(person)
    index = rng.randrange(len(runs))
    row, copies = runs[index]
    new_row: Any = rng.choice(
        [domain.near(row, rng), domain.near(row, rng), rng.choice(domain.notable())]
    )
    match rng.choice(("row", "row", "column", "count", "count", "group", "groups", "order")):
        case "row":
            runs[index] = new_row, copies
        case "column":
            column_index = rng.choice(
                [i for i, cell in enumerate(new_row) if cell != row[i]] or [0]
            )
            return _copy_columns(person, new_row, [column_index])
        case "count":
            count = mutate_count(copies, rng)
            runs = [(record, count) for record, _ in runs]
        case "group":
            runs.insert(rng.randint(0, len(runs)), (new_row, copies))
        case "groups":
            new_runs = [(domain.near(row, rng), copies) for _ in range(len(runs) + 1)]
            runs = [*runs, *new_runs][: mutate_count(len(runs), rng)]
        case _:
            rng.shuffle(runs)
    return merge_runs(runs)


def mutate_count(count: int, rng: Random) -> int:
    return max(rng.choice((count + 1, count - 1, count * 2, count // 2, count * 4, count // 4)), 1)


def simplify_people(
    background: list[PersonRows], added: list[PersonRows], default_row: Any
) -> Iterator[tuple[list[PersonRows], list[PersonRows]]]:
    """Yield `(background, added)` with fewer people, then with fewer or simpler rows."""

    def trim_people(people: list[PersonRows], max_rows: int) -> list[PersonRows]:
        return [trim_rows(person, max_rows) for person in people]

    def reset_rows(people: list[PersonRows]) -> list[PersonRows]:
        return [repeat_rows([default_row], count_records(person)) for person in people]

    row_count = max(map(count_records, added))
    # The shrinker has few attempts, so the first one removes the most.
    yield [], trim_people(added, math.isqrt(row_count))
    yield [], added
    limits = 1, math.isqrt(row_count), (row_count + 1) // 2
    second_halves = [person[len(person) // 2 :] for person in added]
    for smaller in (*(trim_people(added, limit) for limit in limits), second_halves):
        # Background people in a group that is dropped no longer have an effect.
        dropped = {row for person in added for row, _ in person}
        dropped -= {row for person in smaller for row, _ in person}
        yield [person for person in background if person[0][0] not in dropped], smaller
    yield trim_people(background, 1), added
    half = len(background) // 2
    yield from ((part, added) for part in (background[:half], background[half:], background[::2]))
    yield background, reset_rows(added)
    yield reset_rows(background), added
    differing = [
        i for i, cell in enumerate(default_row) if any(row[i] != cell for row, _ in added[0])
    ]
    for column_indices in (differing[: len(differing) // 2], differing[len(differing) // 2 :]):
        yield background, [_copy_columns(person, default_row, column_indices) for person in added]
    yield background, trim_people(added, max(row_count - 1, 1))
    yield background[:-1], added


def _generate_group_rows(domain: Rows, count: int, rng: Random) -> list[list[Any]]:
    """Return lists of up to `count` rows that differ in all columns, then in one column each."""
    opposite: Any = domain.notable()[:2][-1]
    columns = [
        list(dict.fromkeys([cell, *column_domain.cover(count, rng)]))[:count]
        for cell, column_domain in zip(opposite, domain.columns.values(), strict=True)
    ]
    by_all_columns = itertools.islice(zip(*map(itertools.cycle, columns), strict=True), count)
    by_one_column = [
        [replace_cell(opposite, index, cell) for cell in cells]
        for index, cells in enumerate(columns)
        if len(cells) > 1
    ]
    return [list(dict.fromkeys(by_all_columns)), *(by_one_column if len(by_one_column) > 1 else ())]


def _copy_columns(person: PersonRows, source_row: Any, column_indices: list[int]) -> PersonRows:
    """Return `person` with the values of `source_row` at `column_indices` in every row."""
    return merge_runs(
        (
            tuple(source_row[i] if i in column_indices else cell for i, cell in enumerate(row)),
            copies,
        )
        for row, copies in person
    )
