# Each target sets up what it needs in .venv. `make test PYTHON=python3.13` picks the interpreter,
# and `make test ARGS="-k lasso"` passes arguments to pytest.
PYTHON ?= python3
VENV := $(CURDIR)/.venv
export PATH := $(VENV)/bin:$(PATH)
RUN := "$(VENV)/bin/python"
PIP := $(RUN) -m pip install --quiet
# The editable install has no real folder for tools to read, and it hides every other spdict.
WITHOUT_EDITABLE_INSTALL = MESONPY_EDITABLE_SKIP="$$(echo $(CURDIR)/build/cp*)"

.PHONY: demo test test-all test-windows test-arm test-clang lint docs dist bench sanitize clean
.PRECIOUS: .venv/.has-%

demo: .venv/.has-spdict .venv/.has-demo
	$(RUN) docs/examples/demo.py

test: .venv/.has-spdict .venv/.has-test
	$(RUN) -m pytest --numprocesses auto --maxprocesses 4 $(ARGS)

# Also the tests that need PyTorch, Dask, scikit-learn, the GPU simulator, the peers or Sphinx.
test-all: .venv/.has-spdict .venv/.has-test-all
	$(RUN) -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal --extended $(ARGS)

# The core tests on a wheel for another platform or compiler. See docs/platforms.md.
test-windows test-arm test-clang: test-%:
	platforms/run_tests.sh $* $(ARGS)

lint: .venv/.has-spdict .venv/.has-lint
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	"$(VENV)/bin/cython-lint" $$(find spdict tests -name '*.pyx' -o -name '*.pxd')
	$(RUN) -m mypy
	$(WITHOUT_EDITABLE_INSTALL) "$(VENV)/bin/lint-imports" --no-cache

docs: .venv/.has-spdict .venv/.has-docs
	$(RUN) -m sphinx -q -W docs build/html

# An sdist and a repaired wheel, in dist/. They and the git URL must each run the demo.
dist: .venv/.has-dist
	rm -rf dist build/unrepaired
	$(RUN) -m build --outdir build/unrepaired
	$(RUN) -m auditwheel repair --wheel-dir dist build/unrepaired/*.whl
	mv build/unrepaired/*.tar.gz dist
	$(RUN) tests/try_distributions.py dist

bench: .venv/.has-spdict .venv/.has-test-all
	$(RUN) -m benchmarks.speed

# The tests, on a build with AddressSanitizer and UBSan, whose checks include array bounds. Needs GCC.
sanitize: .venv/.has-spdict .venv/.has-test
	$(PIP) --no-build-isolation --no-deps --upgrade --target build/sanitized . \
	    -Cbuild-dir=build/sanitizers -Csetup-args=-Db_sanitize=address,undefined \
	    -Csetup-args=-Db_lundef=false -Csetup-args=-Doptimization=1 -Csetup-args=-Ddebug=true
	$(WITHOUT_EDITABLE_INSTALL) PYTHONPATH="$(CURDIR)/build/sanitized" \
	    LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
	    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=halt_on_error=1 \
	    $(RUN) -P -m pytest --capture=sys

clean:
	rm -rf .venv build

.venv/.has-pip:
	$(PYTHON) -m venv .venv
	$(PIP) "pip>=25.1"
	touch $@

.venv/.has-%: pyproject.toml .venv/.has-pip
	$(PIP) --group $*
	touch $@

# An editable install, which rebuilds on import after any change to the kernels.
.venv/.has-spdict: .venv/.has-build
	@echo "Compiling spdict; this takes a minute or two."
	NINJA="$(VENV)/bin/ninja" $(PIP) --no-build-isolation --editable .
	touch $@
