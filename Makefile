PYTHON ?= python3
BIN := .venv/bin
OLD := .venv-minimums/bin
DOCS := .venv-docs/bin
STUDIO ?= $(HOME)/.cache/foveal-label-studio
# In their own order, the slowest files do not come last.
IN_PARALLEL := -n 2 --dist loadfile --no-loadscope-reorder
# glibc would map each large tensor anew, and the page faults take a fifth of a training test.
REUSING_MEMORY := MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=1000000000
# Modules are compiled as they are imported, and many tests start a process.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: browser demo docs label-studio minimums test test-slow

demo: .venv/.installed
	$(BIN)/foveal demo

docs: .venv-docs/.installed
	PATH="$(CURDIR)/$(DOCS):$$PATH" mkdocs build

test:
	$(MAKE) --jobs 3 .venv/.installed-dev browser docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(REUSING_MEMORY) $(BIN)/pytest $(IN_PARALLEL) -m 'not slow'

test-slow: .venv/.installed-dev
	$(REUSING_MEMORY) $(BIN)/pytest $(IN_PARALLEL) -m slow

# The tests, or those in TESTS, with the oldest versions that pyproject.toml allows. It installs a second PyTorch.
minimums: browser
	$(PYTHON) -m venv --clear .venv-minimums
	$(OLD)/pip install --quiet uv
	$(OLD)/uv pip compile --quiet --python $(OLD)/python --resolution lowest-direct pyproject.toml \
		$(addprefix --extra ,hub ncnn openvino serve tensorboard wandb mlflow) -o .venv-minimums/pins.txt
	$(OLD)/pip install --quiet -c .venv-minimums/pins.txt -e '.[dev]'
	$(OLD)/pip install --quiet --no-deps -r requirements-oracles.txt
	$(REUSING_MEMORY) $(OLD)/pytest $(IN_PARALLEL) $(TESTS)

# Pre-labels in a real Label Studio. It calls home, so it runs where there is only loopback.
label-studio: .venv/.installed-dev browser $(STUDIO)/bin/label-studio
	LABEL_STUDIO=$(STUDIO)/bin/label-studio unshare -rn sh -c \
		'ip link set lo up && $(BIN)/pytest tests/serving/real_label_studio.py'

$(STUDIO)/bin/label-studio:
	$(PYTHON) -m venv $(STUDIO)
	$(STUDIO)/bin/pip install --quiet 'label-studio>=1.23'

# The report and the server's page are tested in Chromium. Without one those tests skip, except where CI is set.
browser:
	@command -v chromium || command -v chromium-browser || command -v google-chrome \
		|| { [ "$$(id -u)" = 0 ] && apt-get update -qq \
			&& DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends chromium >/dev/null; } \
		|| echo "Install Chromium to test the report in a browser."

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet -e .
	touch $@

# The site is built from the source's text, so it needs only the `docs` extra. That cannot share .venv, where the oracle
# pixeltable-yolox registers a plugin for mkdocstrings that it does not ship.
.venv-docs/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-docs
	$(DOCS)/python -c "import tomllib; project = tomllib.load(open('$<', 'rb'))['project']; \
		print(*project['optional-dependencies']['docs'], sep='\n')" > .venv-docs/requirements.txt
	$(DOCS)/pip install --quiet --no-compile -r .venv-docs/requirements.txt
	touch $@

# The oracles ask for opencv-python, which would overwrite the headless build, so they come without dependencies.
.venv/.installed-dev: pyproject.toml requirements-oracles.txt | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile -e '.[dev]'
	$(BIN)/pip install --quiet --no-deps -r requirements-oracles.txt
	touch $@ .venv/.installed
