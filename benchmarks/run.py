"""`run.py bench|validate [suite ...]` prints Markdown tables. Run benchmarks on an otherwise idle machine."""

import importlib
import sys
from pathlib import Path

import harness

import ustatx as ux

if __name__ == "__main__":
    kind, *selected_suites = sys.argv[1:]
    suites = sorted(path.stem.removeprefix(f"{kind}_") for path in Path(__file__).parent.glob(f"{kind}_*.py"))
    ux.show_config()
    for suite in selected_suites or suites:
        importlib.import_module(f"{kind}_{suite}").main()
    for name, reason in harness.skip_reasons.items():
        print(f"\nSkipped {name}: {reason}")
