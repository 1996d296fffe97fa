# Each target installs what it needs into .venv. It uses uv, and fetches uv if there is none.
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test verify bench lint api constraints

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@set -e; \
	if uv --version >/dev/null 2>&1; then uv=uv; else \
		uv=.tools/bin/uv; \
		test -x $$uv || { python3 -m venv .tools && .tools/bin/pip install --quiet uv; }; \
	fi; \
	test -x $(BIN)/python || $$uv venv --quiet .venv; \
	$$uv pip install --quiet --compile-bytecode --python $(BIN)/python \
		--constraint constraints.txt --editable ".[dev]"
	@touch $@

demo: install
	@$(BIN)/python examples/lookback.py

# One thread for each worker: the solves are parallel already.
test: install
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile -ra

verify: install
	$(BIN)/pytest -m verify -s -ra

bench: install
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest tests/benchmarks -m bench -s -q -ra

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

api: install
	$(BIN)/python docs/make_api.py

constraints:
	uv pip compile --quiet --extra dev --no-header --no-annotate pyproject.toml -o constraints.txt
