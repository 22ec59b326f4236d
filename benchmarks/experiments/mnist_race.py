"""Test error against training time on the whole of MNIST, beside an RBF SVM and an MLP.

python -m benchmarks.experiments.mnist_race DATA spdict svm mlp

Every contestant gets the pixels divided by 255, in float32, with no augmentation, and has its
default settings apart from the length of training. Times are processor times on one thread.
"""

import time

import numpy as np
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from benchmarks import reporting
from benchmarks.experiments import digit_data
from spdict.estimators import TaskDrivenClassifier

CONTESTANTS = {
    "spdict": [TaskDrivenClassifier(max_epochs=n, n_jobs=1) for n in (1, 3, 10, None)],
    "svm": [SVC(cache_size=1000)],
    "mlp": [MLPClassifier(max_iter=n, random_state=0) for n in (3, 10, 200)],
}


def main():
    parser = reporting.parser(__doc__)
    parser.add_argument("contestants", nargs="+", choices=CONTESTANTS)
    arguments = parser.parse_args()
    images, labels, test_images, test_labels = digit_data.load(arguments.data, "mnist")
    X, test = (part.reshape(len(part), -1) / 255 for part in (images, test_images))
    reporting.header("Model", "Seconds", "Test error (%)")
    with threadpool_limits(1):
        for name in arguments.contestants:
            for model in CONTESTANTS[name]:
                began = time.process_time()
                model.fit(X, labels)
                seconds = time.process_time() - began
                reporting.row(model, seconds, 100 * np.mean(model.predict(test) != test_labels))


if __name__ == "__main__":
    main()
