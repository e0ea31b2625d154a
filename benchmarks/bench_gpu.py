"""CUDA benchmarks against plain PyTorch. Install PyTorch in .venv-bench, and run `make bench ONLY=gpu`."""

import importlib.util
from functools import partial

from harness import measure_best_times, print_heading, print_row, report_speedup, skip_reasons

import ustatx as ux

TILE_SIZE = 16_384


def compute_torch_mmd2(torch, x, y, bandwidth):
    def average_kernel(a, b):
        tiles = (torch.cdist(rows, columns) for rows in a.split(TILE_SIZE) for columns in b.split(TILE_SIZE))
        return sum(tile.square_().mul_(-0.5 / bandwidth**2).exp_().sum() for tile in tiles) / len(a) / len(b)

    return float(average_kernel(x, x) + average_kernel(y, y) - 2 * average_kernel(x, y))


def main(n=100_000, device="cuda"):
    torch = importlib.util.find_spec("torch") and importlib.import_module("torch")
    if not torch or (device == "cuda" and not torch.cuda.is_available()):
        skip_reasons["the GPU"] = "it needs PyTorch and a CUDA device"
        return
    print_heading("GPU")
    for d in (16, 768):
        for precision, dtype in {"double": torch.float64, "single": torch.float32}.items():
            x, y = torch.randn(2, n, d, device=device, dtype=dtype)
            our_function = partial(ux.mmd2, x, y, kernel=ux.kernels.RBF(d**0.5), precision=precision)
            name = f"MMD, {n:,} + {n:,}, d = {d}, {precision}"
            report_speedup(
                name,
                "plain PyTorch",
                *measure_best_times(our_function, partial(compute_torch_mmd2, torch, x, y, d**0.5)),
                2,
            )
            if device == "cuda":
                torch.cuda.reset_peak_memory_stats()
                our_function()
                print_row(
                    name,
                    "device memory",
                    f"{torch.cuda.max_memory_allocated() / 2**20:.0f} MB",
                    "",
                    "",
                    "",
                    True,
                )
