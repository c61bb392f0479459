"""The comparison as a Markdown table and as a chart."""

from dataclasses import dataclass
from statistics import median

HEADER = (
    "| workload | server | CPU µs a request | range | requests a second | p99 ms | ratio"
    " | core busy | to origin | Redis µs |\n|---|---|" + "--:|" * 8
)
LEGEND = """
Medians over the rounds; the range is that of CPU a request. The ratio is requests per CPU second
against the fastest peer, or against the first row where no peer runs: above 1 is faster. Where the
core is not busy, the load generator's core set the rate. Redis's CPU is not part of herdgate's."""


@dataclass(frozen=True)
class Sample:
    cpu_us: float
    rate: float
    p99_ms: float
    busy: float
    to_origin: float
    redis_us: float


@dataclass(frozen=True)
class Row:
    server: str
    note: str
    samples: list[Sample]

    @property
    def label(self) -> str:
        return f"{self.server}, {self.note}" if self.note else self.server

    @property
    def typical(self) -> Sample:
        return Sample(
            *map(median, zip(*(vars(each).values() for each in self.samples), strict=True))
        )


def table_rows(workload: str, rows: list[Row]) -> str:
    peers = [row.typical.cpu_us for row in rows if row.server != "herdgate"]
    baseline = min(peers, default=rows[0].typical.cpu_us)
    lines = []
    for row in rows:
        typical, costs = row.typical, [sample.cpu_us for sample in row.samples]
        cells = [
            workload,
            row.label,
            f"{typical.cpu_us:.1f}",
            f"{min(costs):.1f}–{max(costs):.1f}",
            f"{typical.rate:,.0f}",
            f"{typical.p99_ms:.2f}",
            f"{baseline / typical.cpu_us:.2f}" if len(rows) > 1 else "",
            f"{typical.busy:.0%}",
            f"{typical.to_origin:.0%}",
            f"{typical.redis_us:.1f}" if row.server == "herdgate" else "",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def chart(results: dict[str, list[Row]]) -> str:
    """A panel for each workload, each to its own scale. The colours suit light and dark pages."""
    compared = {
        name: [row for row in rows if not row.note]
        for name, rows in results.items()
        if any(row.server != "herdgate" for row in rows)
    } or results
    width, line, label_width, bar_width = 350, 18, 140, 160
    height = line * (2 + max(map(len, compared.values())))
    title = "CPU microseconds a request, without those of Redis (shorter is better)"
    shapes = [f'<text x="8" y="{line}" font-size="14">{title}</text>']
    for index, (name, rows) in enumerate(compared.items()):
        left, top = index % 2 * width + 8, index // 2 * height + 5 * line // 2
        shapes.append(f'<text x="{left}" y="{top}" font-weight="bold">{name}</text>')
        longest = max(row.typical.cpu_us for row in rows)
        for place, row in enumerate(rows, 1):
            x, y, cost = left + label_width, top + place * line, row.typical.cpu_us
            length = round(bar_width * cost / longest)
            colour = "#e8702a" if row.server == "herdgate" else "#8c959f"
            shapes += [
                f'<text x="{x - 6}" y="{y}" text-anchor="end">{row.label}</text>',
                f'<rect x="{x}" y="{y - 11}" width="{length}" height="13" fill="{colour}"/>',
                f'<text x="{x + length + 5}" y="{y}">{cost:.1f}</text>',
            ]
    size = f'width="{2 * width}" height="{(len(compared) + 1) // 2 * height + line}"'
    style = 'font-family="sans-serif" font-size="12" fill="#777f89"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {style}>'
    return "\n".join([opening, f"<title>{title}</title>", *shapes, "</svg>\n"])
