"""What the experiments share: their command line, their tables and their pictures."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

PICTURES = Path(__file__).parent.parent / "docs" / "images"


def parser(description, needs_data=True):
    result = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    if needs_data:
        result.add_argument("data", help="the data folder, as described in docs/experiments.md")
    return result


def row(*cells, digits=2):
    text = (f"{cell:.{digits}f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(text) + " |", flush=True)


def header(*names):
    print()
    row(*names)
    print("|" + "---|" * len(names))


def figure(width, height, rows=1, columns=1):
    picture = Figure(figsize=(width, height), layout="constrained")
    return picture, picture.subplots(rows, columns)


def show_image(ax, image, title):
    ax.imshow(image, cmap="gray", vmin=0, vmax=255, interpolation="nearest")
    ax.set_title(title, fontsize=10)
    ax.set_axis_off()


def save(picture, name):
    PICTURES.mkdir(exist_ok=True)
    picture.savefig(PICTURES / name, dpi=90)
