"""`dpaudit scores`: audit an attack's scores from a file."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from dpaudit.cli import flags, output

if TYPE_CHECKING:
    from dpaudit.claims import Claim


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@flags.add_claim_options
@click.option(
    "--one-run",
    is_flag=True,
    help="The rows are canaries of one training run, each included by a fair coin.",
)
@flags.result_options
def scores(
    file: Path,
    claim: Claim,
    one_run: bool,
    seed: int | None,
    confidence: float,
    report: Path | None,
    as_json: bool,
) -> None:
    """Audit scores that were measured elsewhere, such as on trained models.

    FILE is a table with the columns `member` (1 if the record was in, else 0) and `score`
    (higher means "in"). Without --one-run, each row must come from a separate run.

    \b
    Example:
      dpaudit scores scores.csv --epsilon 8 --delta 1e-5
    """
    from dpaudit.scores import audit_scores
    from dpaudit.tables import read_scores

    output.check_output_paths([report], inputs=[file])
    members, non_members = read_scores(file)
    result = audit_scores(
        members, non_members, claim, confidence=confidence, one_run=one_run, seed=seed
    )
    output.finish_command(result, title=f"Scores in {file.name}", report=report, as_json=as_json)
