PYTHON ?= python3
BIN := .venv/bin
# ExecuTorch runs `flatc` from PATH, and notebooks start their kernel from it.
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: setup lab demo docs picture check test test-newest test-oldest lint schema browser bench zoo alarms fixes npu hosts

setup: .venv/.ready fxviz/static/.built

node_modules/.ready: package.json package-lock.json
	npm ci --no-audit --no-fund
	touch $@

# The tests run Sinabs and Norse. Sinabs pins an older nir and Norse asks for torchvision, so both
# come without their dependencies, and with only what they import.
SPIKING := sinabs==3.1.3 norse==1.1.0
SPIKING_NEEDS := matplotlib pbr
.venv/.ready: pyproject.toml constraints.txt | node_modules/.ready
	@echo "Installing torch, ExecuTorch and JupyterLab in .venv. The first time takes some minutes."
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	rm -rf $(EXTENSION)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[executorch,nir,dev]" $(SPIKING_NEEDS)
	$(BIN)/python -m pip install --quiet --no-deps $(SPIKING)
	touch $@

# An editable install copies the JupyterLab extension, which a link keeps up to date.
EXTENSION := .venv/share/jupyter/labextensions/fxviz
fxviz/static/.built: .venv/.ready node_modules/.ready $(shell find js -type f)
	npm run --silent build
	rm -rf $(EXTENSION) && ln -s ../../../../fxviz/static/labextension $(EXTENSION)
	touch $@

lab: setup
	$(BIN)/jupyter lab $(if $(filter 0,$(shell id -u)),--allow-root) notebooks/01-quickstart.ipynb

demo: setup
	@$(BIN)/python notebooks/demo.py demo.html

# Runs every example of the manual, and writes site/index.html.
docs: setup
	$(BIN)/mkdocs build

picture: docs demo browser
	$(BIN)/python docs/tools/picture.py site docs/images demo.html

browser: setup
	@sh tests/install-browser.sh

# By default xdist starts the files with most tests first, though the browser's are the slowest.
# It would also give a test that has hung or crashed to each new worker, so there are none.
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder --max-worker-restart 0

# The quick loop. A test is `slow` if it uses the fixture `browser` or `lower`, or has that marker.
check: lint
	npm test
	$(PYTEST) -m "not slow"

test: setup browser
	npm test
	$(PYTEST)

# Other versions, each set in an environment of its own. They leave out the tests that need a
# browser, and skip those that need ExecuTorch where there is none. ARGS goes to pytest.
#   .venv-newest      the newest torch
#   .venv-lowering    the newest ExecuTorch with the torch that it needs, for the files that use it
#   .venv-oldest      Python 3.10 and the lowest bounds. Those of ExecuTorch are constraints.txt.
# No name has "executorch" in it, since torch leaves a module's guards out for code in such a path.
test-newest: .venv-newest .venv-lowering
	$(call pytest_in,.venv-newest)
	$(call pytest_in,.venv-lowering) $(USING_EXECUTORCH)

test-oldest: .venv-oldest
	$(call pytest_in,.venv-oldest)

USING_EXECUTORCH = $(shell grep -rlE --include='test_*.py' --exclude-dir=npu --exclude-dir=hosts 'executorch|torchao|\blower(ing)?[ ,()]' tests)
pytest_in = CI= PATH="$(CURDIR)/$1/bin:$$PATH" $(subst $(BIN),$1/bin,$(PYTEST)) -m "not browser" -rsfE $(ARGS)

# uv can choose the lowest versions. These are phony, so that each run looks for new releases.
.PHONY: .venv-newest .venv-lowering .venv-oldest hosts
UV := .venv-uv/bin/uv
$(UV):
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/python -m pip install --quiet uv

define install
	$(UV) pip install --quiet --python $@ --upgrade --editable ".[nir,dev]" $(SPIKING_NEEDS) $1
	$(UV) pip install --quiet --python $@ --no-deps $(SPIKING)
	@$(UV) pip freeze --python $@ | grep -E '^(torch|torchao|executorch|transformers)='
endef

.venv-newest .venv-lowering: $(UV) node_modules/.ready
	$(UV) venv --quiet --allow-existing --seed --python $(PYTHON) $@
	$(call install,$(if $(findstring lowering,$@),--editable ".[executorch]"))

.venv-oldest: $(UV) node_modules/.ready
	$(UV) venv --quiet --allow-existing --seed --python 3.10 $@
	$(UV) pip compile --quiet --python $@ --resolution lowest-direct --no-deps --extra nir pyproject.toml > $@/lowest.txt
	$(call install,--constraint $@/lowest.txt)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	npm run --silent lint
	$(BIN)/mypy
	npm run --silent types

.venv-peers/.ready: benchmarks/peers.txt constraints.txt
	test -x .venv-peers/bin/python || $(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --constraint constraints.txt --requirement benchmarks/peers.txt
	touch $@

# `make bench ONLY="name ..."` runs some of the suites.
bench: setup browser .venv-peers/.ready
	$(BIN)/python -m benchmarks $(ONLY)

# ZOO is a file of `transformers` model types. `make zoo CAPTURE=run` leaves out the slow exports.
ZOO ?= ../shared/cases/zoo.txt
zoo: setup
	$(BIN)/python tests/sweep.py $(ZOO) $(if $(CAPTURE),--capture $(CAPTURE))

# Checks healthy models for false alarms: `make alarms ARGS="--only llama minilm --targets xnnpack int8"`.
alarms: setup
	$(BIN)/python tests/alarm_sweep.py $(ZOO) $(ARGS)

# Holds what fixes are said to save against second lowerings of real models.
fixes: setup
	$(BIN)/python tests/fix_sweep.py

# Arm's tools pin an older numpy and flatbuffers, so they come alone, in a folder of their own.
ARM_TOOLS := ethos-u-vela==5.1.0 tosa-tools==2026.5.0 ml_dtypes==0.5.1
.venv-npu/.ready: Makefile | .venv/.ready
	rm -rf .venv-npu
	$(BIN)/python -m pip install --quiet --no-deps --target .venv-npu $(ARM_TOOLS)
	touch $@

# Lowers models with Arm's real Ethos-U partitioner and its compiler, Vela.
npu: .venv-npu/.ready
	PYTHONPATH=$(CURDIR)/.venv-npu $(BIN)/python -m pytest tests/npu

# Each host's environment has the host's own packages, and borrows torch and the rest from .venv.
# Colab has these versions of the widget packages.
HOSTS_newest := notebook voila marimo anywidget
HOSTS_colab := jupyterlab ipywidgets==7.7.1 anywidget==0.9.21 "jupyterlab-widgets<2"
HOST_PIP = $(BIN)/python -m pip --python $(@D)/bin/python install --quiet
.venv-hosts-%/.ready: pyproject.toml | .venv/.ready
	$(PYTHON) -m venv --without-pip $(@D)
	$(HOST_PIP) $(HOSTS_$*)
	echo $(CURDIR)/.venv/lib/*/site-packages > "$$(echo $(@D)/lib/*/site-packages)/borrowed.pth"
	rm -rf $(EXTENSION:.venv/%=$(@D)/%)
	$(HOST_PIP) --editable .
	rm -rf $(EXTENSION:.venv/%=$(@D)/%)
	ln -s ../../../../fxviz/static/labextension $(EXTENSION:.venv/%=$(@D)/%)
	touch $@

.venv-hosts-code/bin/code-server:
	micromamba create --yes --quiet --prefix "$(CURDIR)/.venv-hosts-code" --channel conda-forge code-server

# Drives Notebook 7, Voilà, marimo, JupyterLab with Colab's widgets, and VS Code. It needs micromamba.
hosts: setup browser .venv-hosts-newest/.ready .venv-hosts-colab/.ready .venv-hosts-code/bin/code-server
	$(BIN)/python -m pytest tests/hosts/test_hosts.py

# After a change to fxviz/format/wire.py or fxviz/views/messages.py.
schema: setup
	$(BIN)/python -c "import json, fxviz.format.wire as w; print(json.dumps(w.json_schema(), indent=1))" > docs/format.schema.json
	node js/generate.mjs docs/format.schema.json > js/schema/wire.ts
	$(BIN)/python -c "import json, fxviz.views.messages as m; print(json.dumps(m.json_schema()))" \
		| node js/generate.mjs - fxviz/views/messages.py > js/hosts/messages.ts
