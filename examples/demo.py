"""Measure drift and dependence in two of scikit-learn's data sets."""

import time

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits

import ustatx as ux


def print_estimate(label, function, *samples, **options):
    start = time.perf_counter()
    result = function(*samples, **options)
    error = result.standard_error
    milliseconds = 1e3 * (time.perf_counter() - start)
    print(
        f"  {label:<44}{result.statistic.name:<17}{result.value:>10.5f} +- {error:<9.5f}{milliseconds:6.1f} ms"
    )


def main():
    config = ux.show_config(as_dict=True)
    print(f"ustatx {config['version']}: {config['instruction_set']} core, {config['workers']} threads")
    ux.available_kernels()  # loads the plugin list now, so that no timing below includes it

    images, digits = load_digits(return_X_y=True)
    first_half, second_half = np.array_split(np.random.default_rng(0).permutation(images), 2)
    print(f"\nHandwritten digits: {len(images)} images of {images.shape[1]} pixels")
    for function in (ux.mmd2, ux.energy):
        print_estimate("two random halves (no difference)", function, first_half, second_half)
        print_estimate("threes against eights", function, images[digits == 3], images[digits == 8])
    print_estimate("top half of each image, and bottom half", ux.hsic, images[:, :32], images[:, 32:])

    tumours, is_benign = load_breast_cancer(return_X_y=True)
    print(f"\nBreast cancer: {len(tumours)} tumours, {tumours.shape[1]} standardized measurements")
    for function in (ux.mmd2, ux.energy):
        print_estimate(
            "benign against malignant",
            function,
            tumours[is_benign == 1],
            tumours[is_benign == 0],
            standardize=True,
        )
    print_estimate("measurements, and diagnosis", ux.hsic, tumours, is_benign, standardize=True)
    shuffled_labels = np.random.default_rng(0).permutation(is_benign)
    print_estimate(
        "measurements, and shuffled diagnosis (none)", ux.hsic, tumours, shuffled_labels, standardize=True
    )


if __name__ == "__main__":
    main()
