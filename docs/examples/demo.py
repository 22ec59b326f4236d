"""Denoise a photograph with K-SVD, and train a task-driven digit classifier. Saves demo.png."""

import numpy as np
from matplotlib.figure import Figure
from skimage.data import camera
from skimage.metrics import peak_signal_noise_ratio
from sklearn.datasets import load_digits

import spdict

photograph = camera().astype(float)
noisy = photograph + np.random.default_rng(0).normal(0, 25, photograph.shape)
denoised, patch_atoms = spdict.denoise(noisy, 25, return_dictionary=True)
before, after = (peak_signal_noise_ratio(photograph, x, data_range=255) for x in (noisy, denoised))
print(f"PSNR: {before:.2f} dB noisy, {after:.2f} dB denoised with a K-SVD dictionary")

digits = load_digits()
pixels, labels = digits.images.transpose(0, 2, 1).reshape(-1, 64), digits.target  # down the columns
X = (pixels - pixels.mean(axis=1, keepdims=True)).T  # one digit a column
X /= np.linalg.norm(X, axis=0)
is_test = np.arange(len(labels)) % 3 == 0
task = {"X": X[:, ~is_test], "Y": labels[~is_test], "loss": "multi-logistic"}
unsupervised = spdict.train_task_driven(**task, K=25, lambda1=0.15, iter=0)
supervised = spdict.train_task_driven(**task, model=unsupervised, iter=1000)
errors = [np.mean(m.predict(X[:, is_test]) != labels[is_test]) for m in (unsupervised, supervised)]
print(f"Digit test error: {errors[0]:.1%} unsupervised, {errors[1]:.1%} task-driven")

figure = Figure(figsize=(12, 8.4), layout="constrained")
top, bottom = figure.subplots(2, 3)
images = {
    "original": photograph,
    f"noisy, {before:.1f} dB": noisy,
    f"denoised, {after:.1f} dB": denoised,
}
for ax, (title, image) in zip(top, images.items(), strict=True):
    ax.imshow(image, cmap="gray", vmin=0, vmax=255)
    ax.set_title(title)
    ax.set_axis_off()
spdict.plot_atoms(patch_atoms, bottom[0]).set_title("K-SVD atoms, from the noisy image")
spdict.plot_atoms(unsupervised.D, bottom[1]).set_title(
    f"unsupervised digit atoms, {errors[0]:.1%} error"
)
spdict.plot_atoms(supervised.D, bottom[2]).set_title(
    f"task-driven digit atoms, {errors[1]:.1%} error"
)
figure.savefig("demo.png", dpi=100)
print("Saved demo.png")
