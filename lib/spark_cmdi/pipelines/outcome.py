"""What a job says at its end: what was found, where it is, and what to try next."""

import shlex
from typing import Any


def outcome(summary: dict[str, Any], output: str) -> str:
    output, lines = output.rstrip("/"), []
    path = shlex.quote(output)
    if "clusters" in summary:
        cells, clusters = summary["cells"], summary["clusters"]
        lines += [
            f"Found {clusters['count']:,} clusters in {cells['count']:,} cells, from {summary['rows']:,} rows.",
            f"The cells decode {cells['di']:.3f} of the graph's {summary['h1']:.3f} bits ({cells['di_ratio']:.0%}).",
        ]
    elif "edges" in summary:
        lines.append(f"Found {summary['edges']:,} edges among {summary['vertices']:,} vertices.")
    else:
        lines.append(f"Labelled {summary['rows']:,} rows.")
    if "noise_rows" in summary:
        lines.append(f"Noise: {summary['noise_rows']:,} rows.")
    for title, key in (("Unusable rows", "invalid"), ("Since the previous run", "changes")):
        if counts := [f"{count:,} {name}" for name, count in summary.get(key, {}).items() if count]:
            lines.append(f"{title}: {', '.join(counts)}.")
    if "recall" in summary:
        lines.append(f"The approximate search found {summary['recall']:.1%} of a sample's true neighbours.")
    if "clusters" in summary:
        others = max(summary["clusters"]["count"] // 3, 2)
        places = {"Labels": f"{output}/labels", "Report": f"{output}/report.html"}
        places["Next"] = f"cmdi cut {path} {shlex.quote(f'{output}-{others}')} --clusters {others}"
    elif "edges" in summary:
        places = {
            "Edges": f"{output}/edges",
            "Next": f"cmdi partition {path}/edges {shlex.quote(f'{output}-clusters')}",
        }
    else:
        places = {"Labels": f"{output}/labels"}
    return "\n".join([*lines, "", *(f"  {title:<8}{place}" for title, place in places.items())])
