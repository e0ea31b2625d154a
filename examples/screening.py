"""Find the features on which an outcome depends, linearly or not.

The data are the diabetes study of Efron, Hastie, Johnstone and Tibshirani, as scikit-learn ships it, with 100
added columns of noise.
"""

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes

import ustatx as ux

features, progression = load_diabetes(as_frame=True, return_X_y=True, scaled=False)
noise = pd.DataFrame(np.random.default_rng(0).normal(size=(len(features), 100))).add_prefix("noise ")

columns = ux.hsic_test(features.join(noise), progression, by_column=True, rng=0).columns
print(f"{columns}\n\nKept at a family-wise level of 0.05: {columns.significant()}\n")

# 999 resamples cannot give a p-value below 1/1000, but a closed-form null can. dCor^2 measures the effect size.
for name in columns.significant()[:3]:
    interval = ux.dcor2(features[name], progression).confidence_interval()
    pvalue = ux.hsic_test(features[name], progression, method="spectral").pvalue
    print(f"{name}: p = {pvalue:.0e}, dCor^2 in [{interval.low:.2f}, {interval.high:.2f}]")
