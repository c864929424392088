# Every target builds the virtual environment that it needs. VENV and PYTHON choose its folder and its interpreter.
VENV ?= .venv
PYTHON ?= $(shell test -x "$(VENV)/bin/python" && echo "$(VENV)/bin/python" || echo python3)
# Each test process holds TensorFlow and starts others, so one for each core of a large machine would run out of memory.
JOBS ?= $(shell test "$$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)" -ge 4 && echo 4 || echo 2)
# ARGS goes to the target's command, as in `make test ARGS=tests/pipeline/launchers`.
ARGS ?=

# Servers that Debian does not have, for the tests.
export TOOLS ?= .tools

BIN = "$(VENV)/bin"
# Files start in alphabetical order, which begins with Airflow's long ones, so that the processes end together.
PYTEST = $(BIN)/python -m pytest -n $(JOBS) --dist loadfile --no-loadscope-reorder

.PHONY: help demo test test-integration test-engines lint format bench light-wheel constraints venv tools

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{printf "make %-18s%s\n", $$1, $$2}'

demo: venv ## Retrain the flights example on a local Airflow
	@$(BIN)/mlcore-airflow demo $(ARGS)

test: venv ## Run the tests
	$(PYTEST) $(ARGS)

test-integration: venv tools ## Test with a real Airflow, a browser, PostgreSQL and S3; needs root and what .ci/run installs
	$(PYTEST) -m 'integration and not engine' $(ARGS)

test-engines: tools ## Check Kubernetes, MySQL, MLflow, Beam's runners and the like; needs root, buildah, debootstrap, Go and Maven
	test -x "$(TOOLS)/bin/fake-gcs-server" || \
	  GOBIN="$(abspath $(TOOLS))/bin" go install github.com/fsouza/fake-gcs-server@v1.56.1
	$(BIN)/python -m pytest -m engine -rs $(ARGS)

lint: venv ## Check style, types and import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: venv ## Format the code and sort its imports
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

bench: venv ## Time mlcore and TFX on the same work
	$(BIN)/python -m benchmarks.versus_tfx $(ARGS)

light-wheel: venv ## Build a wheel without TensorFlow, for an Airflow that runs the stages elsewhere
	$(BIN)/python scripts/light_wheel.py dist/light

# Not after `venv`, which cannot be updated while the pins contradict pyproject.toml.
constraints: ## Pin what pyproject.toml asks for; ARGS=--upgrade moves every pin
	@test -x $(BIN)/uv || $(MAKE) venv
	$(BIN)/python scripts/pin.py $(ARGS)

tools: venv ## Only install the tests' servers: SeaweedFS, MySQL, etcd and Kubernetes' from conda-forge, and MLflow
	@test -x "$(TOOLS)/bin/weed" -a -x "$(TOOLS)/bin/etcd" -a -x "$(TOOLS)/bin/kube-apiserver" \
	  -a -x "$(TOOLS)/bin/mysqld" || { \
	  command -v micromamba >/dev/null || { echo "Install micromamba, which fetches the tests' servers." >&2; exit 1; }; \
	  micromamba create --quiet --yes --prefix "$(abspath $(TOOLS))" --override-channels --channel conda-forge \
	    seaweedfs=4.18 etcd kubernetes-server=1.34 mysql-server; }
	@test -x "$(TOOLS)/mlflow/bin/mlflow" || { \
	  $(BIN)/uv venv --quiet --clear --python $(BIN)/python "$(TOOLS)/mlflow" && \
	  $(BIN)/uv pip install --quiet --no-config --python "$(TOOLS)/mlflow" --requirement tests/registry/targets/mlflow-server.txt; }

venv: ## Only build or update the virtual environment
	@command -v "$(PYTHON)" >/dev/null || { echo "There is no $(PYTHON): install Python 3.11, or add PYTHON=<its path> to make." >&2; exit 1; }
	@"$(PYTHON)" scripts/make_venv.py "$(VENV)"
