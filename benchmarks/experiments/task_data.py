"""Varied data sets for supervised learning, which packages ship or generate.

Each function returns the samples as rows, and their targets. The two halves were fixed before any
result was seen: the sets were listed in pairs of a similar kind, and each pair was divided.
"""

import inspect
import re

import numpy as np
import scipy.interpolate
import scipy.linalg
import scipy.optimize
import scipy.signal
import skimage.data
from numpy.lib.stride_tricks import sliding_window_view
from sklearn import datasets
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from statsmodels import datasets as statsmodels


def table(name, target, *dropped):
    frame = getattr(statsmodels, name).load_pandas().data
    return frame.drop(columns=[target, *dropped]).to_numpy(float), frame[target].to_numpy()


def first(count, X, y):
    rows = np.random.default_rng(0).permutation(len(y))[:count]
    return X[rows], y[rows]


def affairs():
    X, y = first(2400, *table("fair", "affairs"))
    return X, y > 0


def windows(series, length, ahead=1):
    rows = sliding_window_view(np.asarray(series, float), length + ahead)
    return rows[:, :length], rows[:, length:].squeeze()


def co2():
    return windows(statsmodels.co2.load_pandas().data["co2"].interpolate(), 24)


def el_nino():
    return windows(statsmodels.elnino.load_pandas().data.to_numpy()[:, 1:].ravel(), 24)


def sunspots():
    return windows(statsmodels.sunspots.load_pandas().data["SUNACTIVITY"], 12)


def mackey_glass():
    series = [1.2] * 18
    while len(series) < 2200:
        series.append(0.9 * series[-1] + 0.2 * series[-18] / (1 + series[-18] ** 10))
    noise = 0.02 * np.random.default_rng(0).standard_normal(2000)
    X, Y = windows(series[200:] + noise, 20, 12)
    return X, Y[:, -1]


def paragraphs(modules, vectorizer):
    """Tell from which module's docstrings a paragraph comes."""
    found = {}
    for label, module in enumerate(modules):
        texts = (inspect.getdoc(getattr(module, name)) or "" for name in sorted(module.__all__))
        parts = (part for text in texts for part in text.split("\n\n") if ">>>" not in part)
        long = [part for part in dict.fromkeys(parts) if len(re.findall("[a-z]{3,}", part)) >= 15]
        found |= dict.fromkeys(long[:400], label)
    return vectorizer.fit_transform(list(found)), np.array(list(found.values()))


def scipy_text():
    modules = scipy.linalg, scipy.signal, scipy.optimize, scipy.interpolate
    return paragraphs(modules, TfidfVectorizer(min_df=3))


def sklearn_text():
    from sklearn import cluster, decomposition, linear_model, metrics

    return paragraphs((cluster, decomposition, linear_model, metrics), CountVectorizer(min_df=3))


def patches(images, side, count):
    rng = np.random.default_rng(0)
    views = [sliding_window_view(image, (side, side)) for image in images]
    chosen = [view[tuple(rng.integers(view.shape[:2], size=(count, 2)).T)] for view in views]
    labels = np.repeat(np.arange(len(images)), count)
    return np.vstack(chosen).reshape(len(labels), -1).astype(float), labels


def textures():
    return patches([skimage.data.brick(), skimage.data.grass(), skimage.data.gravel()], 8, 800)


def faces():
    return skimage.data.lfw_subset().reshape(200, -1), np.arange(200) < 100


def noisy_patches():
    """Predict the four central pixels of a patch from its noisy version."""
    clean = patches([skimage.data.camera()], 6, 2400)[0]
    noise = 25 * np.random.default_rng(1).standard_normal(clean.shape)
    return clean + noise, clean[:, [14, 15, 20, 21]]


def digit_halves():
    X = datasets.load_digits().data
    return X[:, :32], X[:, [35, 36, 43, 44, 51, 52]]


def robot_arm():
    """The position of the hand, in millimetres and in kilometres, from four joint angles."""
    rng = np.random.default_rng(0)
    angles = rng.uniform(-1.2, 1.2, (2000, 4))
    hand = np.exp(1j * angles.cumsum(axis=1)).sum(axis=1)
    position = np.c_[hand.real, hand.imag] + 0.05 * rng.standard_normal((2000, 2))
    return angles, position * [1e3, 1e-3]


def digits_with_gains():
    X, y = datasets.load_digits(return_X_y=True)
    return X * np.random.default_rng(0).lognormal(0, 1.5, (len(X), 1)), y


def clusters(seed, **options):
    """Gaussian clusters, in features that have different units and offsets."""
    X, y = datasets.make_classification(random_state=seed, **options)
    rng = np.random.default_rng(seed)
    return (X + rng.normal(0, 5, X.shape[1])) * 10 ** rng.uniform(-3, 3, X.shape[1]), y


def with_fill_values(X, y):
    return np.where(np.random.default_rng(0).random(X.shape) < 0.003, -9999, X), y


def heavy_tails():
    X, y = datasets.make_classification(2000, 12, n_informative=6, random_state=3)
    return np.exp(X), y


TUNING = {
    "wine": lambda: datasets.load_wine(return_X_y=True),
    "votes": lambda: table("anes96", "vote"),
    "diabetes": lambda: datasets.load_diabetes(return_X_y=True, scaled=False),
    "circles": lambda: datasets.make_circles(1000, noise=0.12, factor=0.6, random_state=0),
    "Friedman 1": lambda: datasets.make_friedman1(2000, noise=1, random_state=0),
    "imbalanced, 2 classes": lambda: clusters(
        0, n_samples=2667, n_features=50, n_informative=10, weights=[0.85]
    ),
    "heavy tails": heavy_tails,
    "CO2 windows": co2,
    "sunspot windows": sunspots,
    "SciPy text": scipy_text,
    "digits": lambda: datasets.load_digits(return_X_y=True),
    "textures": textures,
    "noisy patches, 4 outputs": noisy_patches,
}
HELD_OUT = {
    "breast cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
    "affairs": affairs,
    "doctor visits": lambda: first(3000, *table("randhie", "mdvis")),
    "moons": lambda: datasets.make_moons(1000, noise=0.25, random_state=0),
    "Friedman 3": lambda: datasets.make_friedman3(2000, noise=0.1, random_state=0),
    "imbalanced, 4 classes": lambda: clusters(
        1, n_samples=2400, n_features=20, n_informative=8, n_classes=4, weights=[0.7, 0.15, 0.1]
    ),
    "fill values": lambda: with_fill_values(*datasets.make_hastie_10_2(2000, random_state=0)),
    "El Nino windows": el_nino,
    "Mackey-Glass windows": mackey_glass,
    "scikit-learn text": sklearn_text,
    "digits with gains": digits_with_gains,
    "faces": faces,
    "robot arm, 2 outputs": robot_arm,
    "digit halves, 6 outputs": digit_halves,
}
REGRESSIONS = ("diabetes", "doctor", "Friedman", "windows", "outputs")  # parts of their names
