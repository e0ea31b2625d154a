"""Run both sides of every recipe in docs/migration.md, with the real libraries."""

import logging
import math
import sys
import warnings
from importlib.metadata import version
from pathlib import Path

from harness import import_peer

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from doc_examples import get_code_blocks, get_migration_rows, matches_documented_value

PAGE_PATH = "docs/migration.md"
REPEAT_COUNT = 10  # repetitions of a resampled p-value, whose mean is compared
# alibi-detect's version pins would downgrade NumPy, so its dependencies are installed without those pins.
ALIBI_IMPORTS = {
    **{
        name: name
        for name in ("catalogue", "dill", "matplotlib", "numba", "pandas", "pydantic", "requests", "toml")
    },
    "cv2": "opencv-python-headless",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "transformers": "transformers<5",
}


def _import_torch():
    return import_peer("torch", "torch==2.13.0")


def load_hyppo_namespace(page_namespace):
    independence, ksample = import_peer("hyppo.independence", "hyppo"), import_peer("hyppo.ksample", "hyppo")
    return independence and ksample and {**vars(independence), **vars(ksample)}


def load_dcor_namespace(page_namespace):
    dcor = import_peer("dcor", "dcor")
    return dcor and {**vars(dcor), **vars(dcor.homogeneity), **vars(dcor.independence)}


def load_alibi_namespace(page_namespace):
    # alibi-detect logs on each call that there is no GPU.
    logging.getLogger("alibi_detect").setLevel(logging.ERROR)
    has_dependencies = _import_torch() and all(
        import_peer(*dependency) for dependency in ALIBI_IMPORTS.items()
    )
    detectors = has_dependencies and import_peer("alibi_detect.cd", "--no-deps", "alibi-detect")

    def detect(**options):
        return detectors.MMDDrift(page_namespace["x"], backend="pytorch", **options).predict(
            page_namespace["y"]
        )["data"]

    return detectors and {"detect": detect}


def load_torchmetrics_namespace(page_namespace):
    warnings.filterwarnings("ignore", "Metric `Kernel Inception Distance` will save")
    torch = _import_torch()
    metrics = torch and import_peer("torchmetrics.image.kid", "torchmetrics")

    def kid(**options):
        metric = metrics.KernelInceptionDistance(feature=torch.nn.Identity(), **options)
        metric.update(torch.from_numpy(page_namespace["real"]), real=True)
        metric.update(torch.from_numpy(page_namespace["fake"]), real=False)
        return metric

    return metrics and {"kid": kid}


NAMESPACE_LOADERS = {
    "hyppo": load_hyppo_namespace,
    "dcor": load_dcor_namespace,
    "alibi-detect": load_alibi_namespace,
    "torchmetrics": load_torchmetrics_namespace,
}


def evaluate_mean(expression, namespace, repeat_count):
    return math.fsum(float(eval(expression, namespace)) for _ in range(repeat_count)) / repeat_count


def main():
    page_namespace = {}
    for block in get_code_blocks(PAGE_PATH, "python"):
        exec(block, page_namespace)
    for library, load_namespace in NAMESPACE_LOADERS.items():
        if not (namespace := load_namespace(page_namespace)):
            continue
        print(
            f"\n### {library} {version(library)}\n\n| Call | Theirs | Ours | Difference |\n|---|--:|--:|--:|"
        )
        for recipe in get_migration_rows(PAGE_PATH, library):
            repeat_count = REPEAT_COUNT if recipe.is_resampled else 1
            their_value = evaluate_mean(recipe.peer_call, namespace | page_namespace, repeat_count)
            our_value = evaluate_mean(recipe.ustatx_call, page_namespace, repeat_count)
            difference = (
                f"{abs(our_value - their_value):.3f}"
                if recipe.is_resampled
                else f"{abs(our_value / their_value - 1):.0e} of it"
            )
            is_match = all(
                matches_documented_value(value, recipe, repeat_count) for value in (their_value, our_value)
            )
            print(
                f"| `{recipe.peer_call}` | {their_value:.6g} | {our_value:.6g} | "
                f"{difference}{'' if is_match else ' MISSED'} |",
                flush=True,
            )
