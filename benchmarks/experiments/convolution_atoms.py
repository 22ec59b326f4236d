"""Draw the atoms that `train_conv` learns with its defaults, for docs/convolution.md."""

import numpy as np
from scipy.signal import correlate

import spdict
from benchmarks import reporting
from benchmarks.speed.convolution_cases import photographs, sound


def draw_image_atoms():
    X, _, lambda1 = photographs()
    D = spdict.train_conv(X, 32, (8, 8), lambda1, boundary="free")
    picture, axes = reporting.figure(7, 3.5, 4, 8)
    for ax, atom in zip(axes.flat, np.moveaxis(D[:, :, 0], -1, 0), strict=True):
        ax.imshow(atom, cmap="gray", vmin=-abs(atom).max(), vmax=abs(atom).max())
        ax.set_axis_off()
    reporting.save(picture, "conv_image_atoms.png")


def draw_recovered_atoms():
    X, planted, lambda1 = sound()
    D = spdict.train_conv(X, 16, len(planted), 5 * lambda1, posAlpha=True)
    picture, axes = reporting.figure(9, 4, 4, 4)
    for ax, true in zip(axes.flat, planted[:, 0].T, strict=True):
        matches = np.array([correlate(true, atom) for atom in D[:, 0].T])
        best, lag = np.unravel_index(matches.argmax(), matches.shape)
        ax.plot(true, color="0.75", linewidth=3)
        ax.plot(np.arange(len(D)) + lag - len(D) + 1, D[:, 0, best], linewidth=1)
        ax.set_title(f"{matches.max():.3f}", fontsize=9, y=0.7, loc="right")
        ax.set_axis_off()
    reporting.save(picture, "conv_signal_atoms.png")


if __name__ == "__main__":
    reporting.parser(__doc__, needs_data=False).parse_args()
    draw_image_atoms()
    draw_recovered_atoms()
