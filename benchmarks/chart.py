"""The headline figures as bars, in SVG."""

from html import escape

_WIDTH, _LABELS, _BARS, _LINE = 720, 250, 380, 22
_PABAL, _PEER, _FLOOR = "#c2410c", "#64748b", "#cbd5e1"


def draw(consumer_rows, push_rows):
    panels = {}
    for row in consumer_rows:
        name, handler = row["Consumer"], row["Work"].partition(", ")[0]
        if not name.startswith(("Pabal,", "Bare", "Share")):
            bars = panels.setdefault(f"{handler}: records a CPU second, each at its best", {})
            bars[name] = max(bars.get(name, 0), row["At best"])
    panels["Pushes a CPU second"] = {r["Sender"]: 1e6 / r["CPU a push, µs"] for r in push_rows}
    lines = [line for title, bars in panels.items() for line in _panel(title, bars)]
    placed = "\n".join(
        f'<g transform="translate(12 {n * _LINE})">{line}</g>' for n, line in enumerate(lines, 1)
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{len(lines) * _LINE}" '
        'font-family="sans-serif" font-size="13">\n'
        f'<rect width="100%" height="100%" fill="white"/>\n{placed}\n</svg>\n'
    )


def _panel(title, bars):
    yield f'<text font-weight="bold">{escape(title)}</text>'
    for name, value in sorted(bars.items(), key=lambda bar: -bar[1]):
        length = max(1, round(_BARS * value / max(bars.values())))
        colour = _PABAL if name.startswith("Pabal") else _FLOOR if "Bare" in name else _PEER
        yield (
            f"<text>{escape(name)}</text>"
            f'<rect x="{_LABELS}" y="-12" width="{length}" height="15" fill="{colour}"/>'
            f'<text x="{_LABELS + length + 6}">{value:,.0f}</text>'
        )
    yield ""
