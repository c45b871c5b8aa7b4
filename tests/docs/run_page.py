"""Run the examples of one Markdown page, in order, in the current directory.

    python run_page.py PAGE [--refresh]

What happens to a fenced block depends on the words after its opening fence:

    python           runs, sharing names with the page's earlier blocks
    sh               each command runs and must exit with 0, or with N after `exit=N`
    text             the output of the block before it
    ANY file=NAME    is saved under that name
    ANY skip         is not run, because it installs something, or takes minutes

With --refresh, the page's outputs are rewritten, and so is each picture that it shows and one of
its examples drew.
"""

import contextlib
import io
import re
import shutil
import subprocess
import sys
from pathlib import Path

FENCE = re.compile(r"^```(?P<words>.*)\n(?P<body>(?s:.*?))^```$", re.MULTILINE)
NUMBER = re.compile(r"-?\d[\d,]*(\.\d+)?(e[-+]?\d+)?")
LABEL = re.compile(r"([A-Z][a-z]+|Best for δ) +(?<=^.{11})(?=\S)")
# The presence of these labels depends on the outcome of the search.
OPTIONAL_LABELS = {"Strongest", "Best for δ", "Cause", "Note"}


def normalize_output(output):
    """Return the lines of `output` without the numbers and details that depend on the search."""
    lines = []
    for line in output.splitlines():
        label = LABEL.match(line)
        if not line.strip() or line.startswith(" " * 11) or (label and label[1] in OPTIONAL_LABELS):
            continue
        if label:
            lines.append(line if label[1] == "Claim" else label[1])
        else:
            lines.append(" ".join(NUMBER.sub("#", line).split()))
    return lines


def run_python(source, namespace):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            exec(source, namespace)
        except Exception as error:
            error.add_note(f"In this example:\n{source}")
            raise
    return output.getvalue()


def run_commands(source, expected_status):
    output = ""
    for command in source.replace("\\\n", "").splitlines():
        process = subprocess.run(command, shell=True, stdout=subprocess.PIPE, encoding="utf-8")
        assert process.returncode == expected_status, (
            f"Exit status {process.returncode}: {command}\n{process.stdout}"
        )
        output += process.stdout
    return output


def run_page(page, refresh):
    namespace, output = {"__name__": "__main__"}, ""

    def run_block(block):
        nonlocal output
        language, *words = block["words"].split() or [""]
        options = dict(word.partition("=")[::2] for word in words)
        if "skip" in options:
            pass
        elif "file" in options:
            Path(options["file"]).write_text(block["body"], "utf-8")
        elif language == "python":
            output = run_python(block["body"], namespace)
        elif language == "sh":
            output = run_commands(block["body"], int(options.get("exit", 0)))
        elif language != "text":
            raise AssertionError(f"Nothing tests this block. See {__file__}.\n{block[0]}")
        elif refresh:
            return f"```text\n{output.rstrip()}\n```"
        else:
            assert normalize_output(output) == normalize_output(block["body"]), (
                f"Now prints:\n{output}"
            )
        return block[0]

    original = page.read_text("utf-8")
    updated = FENCE.sub(run_block, original)
    if updated != original:
        page.write_text(updated, "utf-8")
    for image_name in re.findall(r"\]\(([\w-]+\.png)\)", updated):
        if refresh and Path(image_name).exists():
            shutil.copyfile(image_name, page.parent / image_name)


if __name__ == "__main__":
    sys.path.insert(0, "")
    run_page(Path(sys.argv[1]), "--refresh" in sys.argv)
