"""Say what a data set holds, and what is wrong with it."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

import foveal
from foveal.cli.options import add_data_options, keywords
from foveal.cli.output import print_json
from foveal.core.errors import first_few
from foveal.core.messages import counted, printable

if TYPE_CHECKING:
    from foveal.api.check import CheckReport
    from foveal.geometry.skeleton import Skeleton

_CLASSES_SHOWN = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a data set's folder, or a label file")
    parser.add_argument("--preview", metavar="DIR", help="draw the labels on a sample of the images")
    parser.add_argument("--size", metavar="PX", type=int, default=640, help="the input size for object sizes (640)")
    add_data_options(parser)


def run(options: argparse.Namespace) -> None:
    from foveal.labels.findings import summarise

    report = foveal.check(**keywords(options))
    if options.json:
        print_json(report)
        return
    paragraphs = [f"Format: {report.format}, with {counted(len(report.classes), 'class', 'classes')}", _table(report)]
    paragraphs += [_points(report.skeleton)] if report.skeleton else []
    groups = summarise(report.findings, data=options.data)
    paragraphs += [f"{level}: {text}" for level, text in groups]
    warnings = sum(level == "warning" for level, _ in groups)
    closing = f"{counted(warnings, 'kind')} of warning; --json lists every finding." if warnings else "No warnings."
    if options.preview is not None:
        closing += f" Drew the labels on {counted(len(report.previews), 'image')} in {options.preview}."
    print(printable("\n\n".join([*paragraphs, closing])))


def _points(skeleton: "Skeleton") -> str:
    names = [" ".join(name.split())[:40] for name in skeleton.names]
    pairs = [f"{names[first]} and {names[second]}" for first, second in skeleton.pairs]
    lines = [
        f"Keypoints ({len(names):,}, with {counted(len(skeleton.links), 'link')}): {first_few(names, _CLASSES_SHOWN)}"
    ]
    return "\n".join([*lines, f"Mirror pairs: {first_few(pairs, 8)}"] if pairs else lines)


def _table(report: "CheckReport") -> str:
    splits = list(report.splits.values())
    rows: list[tuple[str, Sequence[int | str]]] = [("", list(report.splits))]
    for name in ("sequences", "tracks", "images", "objects", "masks", "rotated_boxes", "keypoints"):
        if any(counts := [getattr(split, name) for split in splits]):
            rows.append(("with keypoints" if name == "keypoints" else name.replace("_", " "), counts))
    if any(any(split.sizes.values()) for split in splits):
        limits = {"small": "under 32 px", "medium": "32 to 96 px", "large": "over 96 px"}
        rows.append(("by size", []))
        rows += [(f"  {size}, {limit}", [split.sizes[size] for split in splits]) for size, limit in limits.items()]
    totals = {name: sum(split.classes[name] for split in splits) for name in report.classes}
    used = sorted(filter(totals.__getitem__, totals), key=lambda name: -totals[name])
    rows.append(("by class", []))
    for name in used[:_CLASSES_SHOWN]:
        rows.append((f"  {printable(' '.join(name.split()))[:40]}", [split.classes[name] for split in splits]))
    if rest := used[_CLASSES_SHOWN:]:
        rows.append((f"  {len(rest):,} more", [sum(split.classes[name] for name in rest) for split in splits]))
    width = max(len(title) for title, _ in rows)
    texts = ("".join(f"{n:>11,}" if isinstance(n, int) else f"{n:>11}" for n in cells) for _, cells in rows)
    return "\n".join((title.ljust(width) + text).rstrip() for (title, _), text in zip(rows, texts, strict=True))
