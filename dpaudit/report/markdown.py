"""Rendering of audit results as Markdown."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from dpaudit.report import datasets, formatting, markup, tables, witnesses, wording
from dpaudit.report.document import Document, Entry
from dpaudit.report.markup import CodeCell, escape_markdown
from dpaudit.result import Result, Witness

if TYPE_CHECKING:
    from dpaudit.report.pictures.canvas import Picture

type SavePicture = Callable[[str, bytes], str]
"""Stores a PNG under a name, and returns the path that the report should link to."""

_DATASET_WIDTH = 160
_WITNESS_HEADINGS = {"Closest": "Closest to a violation", "Strongest": "Strongest witness"}


def render_result(result: Result) -> str:
    """Render `result` without a title or pictures."""
    entry = Entry(result)
    blocks = [_render_lead(entry), *_render_sections(entry, "###")]
    return markup.join_blocks([*blocks, *_render_reproduction([entry], "###")])


def render_document(document: Document, save_picture: SavePicture | None) -> str:
    """Render a full report. If `save_picture` is None, it has no pictures."""
    entries, description = document.entries, markup.format_paragraphs(document.description)
    blocks = [f"# {escape_markdown(document.title or 'Privacy audit')}"]
    if document.sweep is not None:
        blocks += [_render_totals(entries), _render_inconclusive_list(entries), *description]
        blocks.append(markup.format_table(tables.build_overview_table(document)))
        blocks += [*_render_pictures(document, "", save_picture), "## Each audit"]
        for entry in entries:
            details = [_render_lead(entry), *_render_sections(entry, "###")]
            blocks += markup.format_collapsible(_describe_entry(entry), details)
    elif len(entries) == 1:
        pictures = _render_pictures(entries[0].result, "", save_picture)
        blocks += [_render_lead(entries[0]), *description]
        blocks += _render_sections(entries[0], "##", pictures)
    else:
        blocks += [markup.format_list(map(_render_lead, entries)), *description]
        for number, entry in enumerate(entries, start=1):
            pictures = _render_pictures(entry.result, f"{number}-", save_picture)
            blocks.append(f"## Claim {number}: {escape_markdown(str(entry.result.claim))}")
            blocks += _render_sections(entry, "###", pictures)
    return markup.join_blocks([*blocks, *_render_reproduction(entries, "##", document.command)])


def _render_lead(entry: Entry) -> str:
    verdict = formatting.capitalize_first(wording.describe_verdict(entry))
    return f"**{verdict}.** {escape_markdown(wording.summarize_result(entry.result))}"


def _render_totals(entries: list[Entry]) -> str:
    counts = {
        "violation found": sum(entry.result.violated for entry in entries),
        "inconclusive": sum(entry.result.verdict == "inconclusive" for entry in entries),
    }
    totals = " and ".join(f"{verdict} in {count}" for verdict, count in counts.items() if count)
    opening = f"{formatting.capitalize_first(totals)} of" if totals else "No violation found in"
    unexpected_count = sum(entry.is_unexpected for entry in entries)
    remark = f" Verdicts NOT as expected: {unexpected_count}." if unexpected_count else ""
    return (
        f"**{opening} {len(entries)} audits.**{remark} A claim is refuted where a lower bound "
        "exceeds it; one that stands is not thereby proved."
    )


def _render_inconclusive_list(entries: list[Entry]) -> str:
    """List the reason and advice of each inconclusive audit, whose section a sweep collapses."""
    return markup.format_list(
        escape_markdown(f"{_describe_entry(entry)}. {wording.describe_inconclusive(inconclusive)}")
        for entry in entries
        if (inconclusive := entry.result.inconclusive)
    )


def _describe_entry(entry: Entry) -> str:
    params, claim = formatting.format_params(entry.params), str(entry.result.claim)
    return "; ".join(filter(None, (params, claim, wording.describe_verdict(entry))))


def _render_sections(entry: Entry, level: str, pictures: Iterable[str] = ()) -> Iterator[str]:
    result, confidence = entry.result, formatting.format_percent(entry.result.confidence)
    yield f"{level} Claim against bounds"
    yield markup.format_table(tables.build_bounds_table(entry))
    yield f"All bounds hold together with {confidence} confidence."
    yield from map(escape_markdown, wording.list_notes(result))
    if explanations := witnesses.list_causes(result) + wording.describe_side_channels(result):
        yield f"{level} Likely cause"
        yield from map(escape_markdown, explanations)
    for label, witness in witnesses.select_witnesses(result):
        yield f"{level} {_WITNESS_HEADINGS.get(label, label)}"
        yield from _render_witness(result, witness)
    if secret_table := tables.build_secret_table(result):
        yield f"{level} Longer secrets"
        yield markup.format_table(secret_table)
        yield escape_markdown(witnesses.describe_secret_growth(result))
    if pictures:
        yield f"{level} Pictures"
        yield from pictures
    if detection_limits := wording.describe_detection_limits(result):
        yield f"{level} What could not have been seen"
        yield escape_markdown(detection_limits)


def _render_witness(result: Result, witness: Witness) -> Iterator[str]:
    event = markup.format_code(formatting.sanitize_text(witness.event))
    bounds = witnesses.format_witness_bounds(result, witness)
    if witness.method == "guesses":
        yield f"The test was to {event}. {witnesses.describe_guesses(witness)} That gives {bounds}."
        return
    yield f"The event {event} gives {bounds}."
    unit, confidence = formatting.get_sample_unit(result), result.confidence
    interval_header = f"exact {formatting.format_percent(confidence)} interval"
    rows = [["", "dataset", f"{unit} with the event", "rate", interval_header]]
    for name, (dataset, *counts) in zip("AB", witnesses.list_sides(witness), strict=True):
        description = CodeCell(datasets.describe_dataset(result, dataset, _DATASET_WIDTH))
        hit_count, run_count = counts
        # A sequential test chose when to stop, which invalidates a fixed-size interval.
        is_sequential = witness.method == "bets"
        interval = "" if is_sequential else tables.format_interval(hit_count, run_count, confidence)
        rate = formatting.format_rate(hit_count, run_count)
        rows.append([name, description, f"{hit_count:,} of {run_count:,}", rate, interval])
    yield markup.format_table(tables.drop_empty_columns(rows))
    pair = witness.dataset, witness.neighbor
    if difference := datasets.describe_difference(result, pair, witness.distance, _DATASET_WIDTH):
        yield f"They differ {markup.format_code(difference)}."
    remarks = [witnesses.describe_distance(result, witness), witnesses.describe_method(witness)]
    if witness.method == "counts":
        remarks.append(
            "Each interval (Clopper–Pearson) is for one rate alone; the bounds come from a joint "
            "region for both."
        )
    yield escape_markdown(" ".join(filter(None, remarks)))


def _render_pictures(
    source: Result | Document, prefix: str, save_picture: SavePicture | None
) -> list[str]:
    if save_picture is None:
        return []
    from dpaudit.report.pictures import draw_result, draw_sweep

    pictures = draw_result(source) if isinstance(source, Result) else draw_sweep(source)
    return [render_picture(picture, prefix, save_picture) for picture in pictures]


def render_picture(picture: Picture, prefix: str, save_picture: SavePicture) -> str:
    """Save `picture` as `prefix` plus its name, and return its image link and caption."""
    link = markup.format_link(picture.title, save_picture(prefix + picture.name, picture.png))
    return f"!{link}\n\n**{escape_markdown(picture.title)}.** {escape_markdown(picture.caption)}"


def _render_reproduction(entries: list[Entry], level: str, command: str = "") -> Iterator[str]:
    values_by_setting = defaultdict(list)
    for entry in entries:
        for name, value in tables.collect_settings(entry).items():
            values_by_setting[name].append(value)
    items = []
    for name, values in values_by_setting.items():
        shown = values[:1] if len(set(values)) == 1 else values  # A shared value is listed once.
        if any(shown):
            texts = (markup.format_code(value) if value else "none" for value in shown)
            items.append(f"{name}: {'; '.join(texts)}")
    yield from (f"{level} Reproduce", markup.format_code_block(command), markup.format_list(items))
