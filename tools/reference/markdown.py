from collections.abc import Iterable, Sequence


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = []
    for row in [headings, ["---"] * len(headings), *rows]:
        cells = " | ".join(_escaped(str(cell)) for cell in row)
        lines.append(f"| {cells} |")
    return "\n".join(lines)


def _escaped(text: str) -> str:
    """Outside code spans, a < could start a tag."""
    parts = text.replace("|", "\\|").split("`")
    parts[::2] = [outside.replace("<", "&lt;") for outside in parts[::2]]
    return "`".join(parts)
