# Each target installs its dependencies in a virtual environment inside the checkout.
PYTHON ?= python3
VENV ?= .venv
VENV_PYTHON := $(abspath $(VENV))/bin/python
PIP := $(VENV_PYTHON) -m pip --quiet
NATIVE_SOURCES := $(shell find ustatx -name '*.pyx' -o -name '*.pxd' -o -name '*.pxi' -o -name '*.h')
# These variables can pin OpenBLAS to an older CPU's kernels, which would slow the NumPy baselines.
DEFAULT_BLAS_ENV := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE
# `make test TESTS=tests/api/test_values.py WORKERS=0` runs one file in one process.
WORKERS ?= 2
# TEST_GROUPS="test frameworks" also installs PyTorch and JAX. Without them, the tests that need them are skipped.
TEST_GROUPS ?= test
TEST_STAMPS := $(TEST_GROUPS:%=$(VENV)/.group-%)
PYTEST = -m pytest -n $(WORKERS) --dist worksteal $(TESTS)
SANITIZER_FLAGS := -fsanitize=address,undefined,float-cast-overflow -fno-omit-frame-pointer
SANITIZER_BUILD_ENV := CFLAGS="$(SANITIZER_FLAGS)" LDFLAGS="$(SANITIZER_FLAGS)"
# Python is not built with ASan, so libasan is preloaded. Without libstdc++ preloaded too, a C++ exception aborts.
SANITIZER_RUN_ENV := LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONMALLOC=malloc \
	UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1
INSTRUCTION_SETS ?= $$($(SANITIZER_RUN_ENV) $(VENV_PYTHON) -c 'from ustatx import _native; print(*_native.INSTRUCTION_SETS)')

.PHONY: build demo test sanitize test-oldest test-newest lint docs validate examples bench clean
.PRECIOUS: $(VENV)/.group-%

build: $(VENV)/.built

demo: build $(VENV)/.group-demo
	@$(VENV_PYTHON) examples/demo.py

test: build $(TEST_STAMPS)
	$(VENV_PYTHON) $(PYTEST)

# Runs the package's and the plugins' tests under AddressSanitizer and UBSan, for each usable instruction set.
sanitize: build $(TEST_STAMPS) copy-to-sanitize
	cd build/sanitize && $(SANITIZER_BUILD_ENV) $(VENV_PYTHON) setup.py --quiet build_ext --inplace
	cd build/sanitize && $(SANITIZER_BUILD_ENV) $(PIP) install --upgrade --no-build-isolation --no-deps --target site plugins/*/
	set -e; cd build/sanitize; instruction_sets="$(INSTRUCTION_SETS)"; for name in $$instruction_sets; do \
		echo "$$name:"; export USTATX_INSTRUCTION_SET=$$name; \
		PYTHONPATH="$$PWD:$$PWD/site" $(SANITIZER_RUN_ENV) $(VENV_PYTHON) -m pytest -n $(WORKERS) --capture=sys plugins/*/tests; \
		PYTHONPATH="$$PWD" $(SANITIZER_RUN_ENV) $(VENV_PYTHON) $(PYTEST) --capture=sys -m "not slow"; \
	done

# Runs the tests on the minimum version of each dependency that pyproject.toml admits.
test-oldest: copy-to-oldest
	$(PYTHON) -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
		<pyproject.toml | sed 's/>=/==/' >build/oldest/constraints.txt
	PIP_CONSTRAINT="$(CURDIR)/build/oldest/constraints.txt" $(MAKE) -C build/oldest test VENV=.venv

# Runs the tests on conda-forge's newest Python. It needs micromamba.
test-newest: copy-to-newest build/python
	$(MAKE) -C build/newest test VENV=.venv PYTHON="$(CURDIR)/build/python/bin/python"

lint: build $(VENV)/.group-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	PATH="$(abspath $(VENV))/bin:$$PATH" cython-lint $(filter-out %.h,$(NATIVE_SOURCES)) $(wildcard plugins/*/src/*/*.pyx)
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

docs: build $(VENV)/.group-docs
	rm -rf docs/generated
	$(VENV_PYTHON) -m sphinx --fail-on-warning --quiet docs build/docs

# Runs the long simulations whose tables the docs quote. `make validate ONLY=coverage` runs one.
validate:
	$(MAKE) VENV=.venv-bench build
	.venv-bench/bin/python benchmarks/run.py validate $(ONLY)

examples: build $(VENV)/.group-examples
	$(VENV_PYTHON) examples/paper_experiments.py

# The libraries under comparison are installed in a separate environment. `make bench ONLY=engine` runs one suite.
bench:
	$(MAKE) VENV=.venv-bench build
	$(DEFAULT_BLAS_ENV) .venv-bench/bin/python benchmarks/run.py bench $(ONLY)

clean:
	rm -rf build docs/generated dist *.egg-info $(VENV) .venv-bench
	find ustatx -name '*.so' -delete

# A build with other flags or libraries runs in a copy of the sources, so that the in-place build is unchanged.
copy-to-%:
	mkdir -p build/$*/ustatx && cd build/$* && rm -rf tests docs plugins && find ustatx -type f ! -name '*.so' -delete
	tar -cf - --exclude='*.so' --exclude=__pycache__ --exclude=_build --exclude=build \
		Makefile LICENSE *.md *.toml setup.py ustatx tests docs examples plugins benchmarks | tar -xf - -C build/$*

build/python:
	micromamba create --quiet --yes --prefix "$(CURDIR)/$@" --channel conda-forge python

$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(PIP) install --upgrade 'pip>=25.1'
	touch $@

# --prefer-binary selects an older release where the newest has no wheel, as with Numba on an Intel Mac.
$(VENV)/.group-%: $(VENV)/.created pyproject.toml
	$(PIP) install --prefer-binary --group $*
	touch $@

$(VENV)/.built: $(VENV)/.group-build setup.py $(NATIVE_SOURCES)
	$(PIP) install --no-build-isolation --editable .
	touch $@
