"""Audits detect faulty bounds on one person's contribution, and do not refute correct ones."""

import itertools
import json
from collections import Counter, defaultdict

import numpy as np
import pytest
from click.testing import CliRunner

import dpaudit
from dpaudit import AddRemove, ApproxDP, Integers, PureDP, Rows, Strings
from dpaudit.cli.commands.check import check
from dpaudit.neighbors.containers import CONTAINERS
from dpaudit.search.generators import create_generator

VISITS = Rows(uid=Integers(0, 999), page=Integers(0, 99))
AROUND_ROWS = [{"uid": 500 + index % 7, "page": index % 5} for index in range(70)]


def audit_count(count, records=VISITS, runs=3000, **relation):
    def mechanism(rows, rng):
        return count(rows, rng) + rng.laplace()

    neighbors = AddRemove(records, person="uid", **relation)
    return dpaudit.audit(
        mechanism, PureDP(1), neighbors, runs=runs, seed=1, ignore="float-bits", workers=1
    )


def group_pages_by_person(rows):
    pages = defaultdict(list)
    for row in rows:
        pages[row["uid"]].append(row["page"])
    return pages


def count_people(rows, rng):
    return len({row["uid"] for row in rows})


def count_first_pages(rows, rng):
    return len({pages[0] for pages in group_pages_by_person(rows).values()})


def count_without_row_limit(rows, rng):
    return sum(pages.count(pages[0]) for pages in group_pages_by_person(rows).values())


def count_without_group_limit(rows, rng):
    return sum(len(set(pages)) for pages in group_pages_by_person(rows).values())


def count_assuming_sorted_rows(rows, rng):
    return sum(1 for _ in itertools.groupby(row["uid"] for row in rows))


def count_with_late_limit(rows, rng):
    """Assign each page to one of its visitors, and only then keep one page for each person."""
    visitors = defaultdict(dict)
    for row in rows:
        visitors[row["page"]][row["uid"]] = None
    return len({[*ids][int(rng.random() * len(ids))] for ids in visitors.values()})


@pytest.mark.parametrize(
    "count",
    [
        count_without_row_limit,
        count_without_group_limit,
        count_assuming_sorted_rows,
        count_with_late_limit,
    ],
)
def test_faulty_count_is_refuted(count):
    assert audit_count(count).violated


@pytest.mark.parametrize("count", [count_people, count_first_pages])
def test_correct_count_is_not_refuted(count):
    assert not audit_count(count).violated


def test_mechanism_that_returns_a_table_is_audited_by_person():
    def synthesize_rows(rows, rng):
        counts = np.bincount([row["a"] * 3 + row["b"] for row in rows], minlength=9)
        weights = np.maximum(counts + rng.laplace(0, 0.2, 9), 0.01)
        cells = rng.choice(9, 60, p=weights / weights.sum())
        return np.column_stack([cells // 3, cells % 3])

    records = Rows(uid=Integers(0, 999), a=Integers(0, 2), b=Integers(0, 2))
    neighbors = AddRemove(records, person="uid")
    result = dpaudit.audit(synthesize_rows, PureDP(1), neighbors, runs=1000, seed=1, workers=1)
    assert result.violated


def test_per_person_is_part_of_the_claim():
    assert not audit_count(lambda rows, _: len(rows) / 3, per_person=3).violated
    assert audit_count(lambda rows, _: len(rows) / 3, per_person=9).violated


def test_a_witness_is_shown_and_replayed_by_person():
    def mechanism(rows, rng):
        return len(rows) + rng.laplace()

    result = dpaudit.Result.from_json(audit_count(lambda rows, _: len(rows)).to_json())
    assert "uid 0: " in str(result) and "uid 0: " in result.to_markdown()
    assert dpaudit.replay(mechanism, result, runs=1000, seed=2).violated


def test_pair_shrinks_to_the_only_relevant_row():
    relation = AddRemove(VISITS, person="uid")
    background = [{"uid": uid, "page": 5} for uid in range(30)]
    added = [{"uid": 77, "page": page} for page in range(40)]
    pair = relation.restore(added[:9] + background + added[9:], background)

    def is_page_33_added(simpler):
        pages, neighbor_pages = (
            [row["page"] for row in relation.show(side)] for side in simpler.sides
        )
        return pages.count(33) > neighbor_pages.count(33) and simpler != pair

    generator = create_generator(relation)
    while simpler := next(
        filter(is_page_33_added, filter(None, generator.simplify_pair(pair))), None
    ):
        pair = simpler
    assert list(map(relation.show, pair.sides)) == [[{"uid": 0, "page": 33}], []]


def test_one_person_with_many_rows_leaks_a_secret():
    def list_popular_pages(rows, rng):
        counts = Counter(row["page"] for row in rows)
        return sorted(page for page, count in counts.items() if count + rng.laplace() > 200)

    neighbors = AddRemove(Rows(uid=Integers(0, 0), page=Strings()), person="uid")
    result = dpaudit.audit(
        list_popular_pages, ApproxDP(1, 1e-9), neighbors, runs=2000, seed=1, workers=1
    )
    assert any(w.method == "secret" and w.violated and w.distance == 1 for w in result.witnesses)


@pytest.mark.parametrize("container", CONTAINERS)
def test_around_a_dataset_that_uses_every_id_people_are_removed(container):
    records = Rows(uid=Integers(500, 506), page=Integers(0, 99))
    result = audit_count(
        lambda rows, _: len(rows), records, runs=1000, around=AROUND_ROWS, container=container
    )
    assert result.violated and "by all the rows of" in str(result)
    assert not any(edit["insert"] for edit in result.witness.dataset["edits"])


def test_flags_declare_person_dates_and_missing_values(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "visits.csv").write_text("uid,day\n1,2024-02-29\n2,\n1,2024-03-01\n")
    (tmp_path / "engine.py").write_text("def count(rows): return len(rows)")
    flags = (
        "engine.py:count --epsilon 1 --neighbors add-remove --person uid --around visits.csv "
        "--column uid=integers:0:9 --column day=nullable:dates:2024-01-01:2024-12-31 "
        "--runs 500 --seed 1 --json"
    )
    saved = json.loads(CliRunner().invoke(check, flags.split()).stdout)
    assert saved["violated"] and saved["neighbors"]["person"] == "uid"
