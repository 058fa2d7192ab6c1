"""A benchmark's rows: printed as Markdown, and kept as JSON for the chart."""

import json
from pathlib import Path

FOLDER = Path(__file__).parent.parent / ".cache" / "benchmarks"


def publish(name, rows):
    """`rows` are dicts from a column's heading to a number or a text."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / f"{name}.json").write_text(json.dumps(rows, indent=1))
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    cells = [[_shown(row.get(heading, "")) for heading in headings] for row in rows]
    lines = [headings, ["---"] * len(headings), *cells]
    print(f"\n{name}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def published(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def verdict(target, measured, met):
    """A row for a table of targets."""
    return {"Target": target, "Measured": measured, "Result": "met" if met else "missed"}


def _shown(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else value
