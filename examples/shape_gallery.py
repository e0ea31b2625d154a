"""Shape-restricted fits to the diabetes data of Efron, Hastie, Johnstone and Tibshirani (2004)."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes
from sklearn.model_selection import KFold, cross_val_score

from ustatx import shape

data, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
data = data.rename(columns={"bmi": "BMI", "bp": "blood pressure", "s3": "HDL", "s5": "log triglycerides"})
shapes = {
    "BMI": "increasing convex",
    "blood pressure": "increasing",
    "HDL": "decreasing",
    "log triglycerides": "increasing",
}
predictors = list(shapes)
panels = {
    "Isotonic": (shape.IsotonicRegressor(), ["BMI"]),
    "Decreasing convex": (shape.ConvexRegressor(monotone="decreasing"), ["HDL"]),
    "Unimodal": (shape.UnimodalRegressor(), ["log triglycerides"]),
    "Additive, one of four terms": (shape.AdditiveShapeRegressor(shapes), predictors),
    "Single index of four columns": (shape.SingleIndexRegressor("increasing"), predictors),
    "Increasing in two columns": (shape.PartialOrderRegressor(), ["BMI", "log triglycerides"]),
}

figure = Figure(figsize=(12, 7), layout="constrained")
for ax, (title, (model, columns)) in zip(figure.subplots(2, 3).flat, panels.items(), strict=True):
    score = cross_val_score(
        model, data[columns], progression, cv=KFold(5, shuffle=True, random_state=0)
    ).mean()
    assert model.fit(data[columns], progression).certificate()
    ax.set_title(f"{title}\ncross-validated $R^2$ = {score:.2f}")
    if hasattr(model, "plot"):
        model.plot(ax=ax).set_ylabel("progression after a year")
    else:
        markers = ax.scatter(*np.transpose(data[columns].to_numpy()), c=model.fitted_, s=14)
        ax.set(xlabel=columns[0], ylabel=columns[1])
        figure.colorbar(markers, label="fitted progression")

output_directory = Path(__file__).parent / "figures"
output_directory.mkdir(exist_ok=True)
figure.savefig(output_directory / "shape_gallery.png", dpi=80)
