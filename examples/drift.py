"""Test whether a data frame has drifted, by how much, and in which columns.

The data are the diabetes study of Efron, Hastie, Johnstone and Tibshirani, as scikit-learn ships it. The example
simulates a change in a clinic's intake, so that its recent patients are the heavier ones.
"""

import numpy as np
from sklearn.datasets import load_diabetes

import ustatx as ux

patients = load_diabetes(as_frame=True, scaled=False).data
patients["sex"] = patients["sex"].astype("category")
is_heavier = patients["bmi"] + np.random.default_rng(0).normal(0, 6, len(patients)) > 27
before, after = patients[~is_heavier], patients[is_heavier]

result = ux.mmd_test(before, after, by_column=True, rng=0)
print(f"p = {result.pvalue}\n\n{result.estimate.summary()}\n\n{result.columns}\n")
print("Changed columns:", result.columns.significant())

# A significant change may still be small. Test whether MMD^2 exceeds 0.01, with the kernel fitted above.
print(f"Above the margin: p = {ux.margin_test(result.estimate, 0.01).pvalue:.2g}")

print("\nThe recent patients least like the earlier ones:")
print(after.iloc[np.argsort(result.estimate.witness(after))[:3]])
