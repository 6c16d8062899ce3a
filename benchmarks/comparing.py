"""Us and the peers in turn, at the same work. Each figure and ratio is the median of its rounds, with their range."""

import statistics


async def compare(rounds, title, unit, ours, **peers):
    """Each side measures one round. It gives a figure in `unit`, or several figures by their units."""
    figures = {name: [] for name in ("ours", *peers)}
    for _ in range(rounds):
        for name, measure in {"ours": ours, **peers}.items():
            measured = await measure()
            figures[name].append(measured if isinstance(measured, dict) else {unit: measured})
    print(title)
    for unit in figures["ours"][0]:
        mine = [it[unit] for it in figures["ours"]]
        print(f"    {unit}: {spread(mine, ',.1f')}")
        for name in peers:
            theirs = [it[unit] for it in figures[name]]
            ratios = [a / b for a, b in zip(mine, theirs, strict=True) if b]
            ratio = f"; ours / theirs {spread(ratios, '.3g')}" if len(ratios) == rounds else ""
            print(f"        {name.replace('_', ' ')}: {spread(theirs, ',.1f')}{ratio}")


def spread(figures, form):
    return f"{statistics.median(figures):{form}} ({min(figures):{form}} to {max(figures):{form}})"
