"""Copy the indexes and the sample reports from `build/` to the directories of their specs.

Usage: python audits/publish_reports.py SPEC_DIRECTORY...

The reports of SPEC_DIRECTORY must be in build/SPEC_DIRECTORY. In the copy of an index, a link to a
report that is not committed leads to its spec.
"""

import re
import shutil
import sys
from pathlib import Path

SAMPLE_REPORTS = {
    "stable_histogram",
    "composition",
    "diffprivlib_histogram",
    "opendp_thresholded_counts",
}


def redirect_link(match: re.Match[str]) -> str:
    return match[0] if match[1] in SAMPLE_REPORTS else f"](../{match[1]}.toml)"


def publish_reports(spec_directory: Path) -> None:
    """Replace `spec_directory`/reports with the index and the sample reports."""
    source, destination = "build" / spec_directory, spec_directory / "reports"
    # The last line is a checksum, which the new links would no longer match.
    index = (source / "index.md").read_text("utf-8").rpartition("\n<!--")[0]
    shutil.rmtree(destination, ignore_errors=True)
    destination.mkdir()
    (destination / "index.md").write_text(re.sub(r"\]\((\w+)\.md\)", redirect_link, index), "utf-8")
    for path in source.iterdir():
        if path.is_file() and path.stem.partition("-")[0] in SAMPLE_REPORTS:
            path.copy_into(destination)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        publish_reports(Path(argument))
