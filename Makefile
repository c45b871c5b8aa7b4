# Needs only Python 3.15 and make. Environments are made on first use.
PYTHON ?= python3
# python-dp and diffprivlib's scikit-learn have no build for 3.15, and dpmm has none after 3.11.
# uv finds these interpreters, or downloads them.
LIBRARIES_PYTHON ?= 3.14
DPMM_PYTHON ?= 3.11
PYTEST_FLAGS ?= -n 2 --dist worksteal

DEV := .venv
LIBRARIES := .venv-libraries
SLOW := .venv-slow-libraries
DPMM := .venv-dpmm
WHEEL := .venv-wheel
# uv fills each environment in a few seconds.
UV := $(DEV)/bin/uv
UV_VENV := $(UV) venv --quiet --clear --no-project --python
UV_INSTALL := $(UV) pip install --quiet --python
BENCHMARKS := sniper verdicts held_out catalog bugs needles pipelines resolution false_alarms \
	ablation speed synthetic reading tracing

.PHONY: slow-libraries foreign-libraries
.PHONY: demo test lint test-power test-libraries test-wheel examples reports benchmarks

demo: $(DEV)/installed
	$(DEV)/bin/dpaudit run audits/stable_histogram.toml --report report.md

# Traces and audits around real data scan the heap, which is smaller without the other tests.
test: $(DEV)/installed-dev
	$(DEV)/bin/pytest $(PYTEST_FLAGS) tests/result tests/tracing
	$(DEV)/bin/pytest $(PYTEST_FLAGS) --ignore tests/result --ignore tests/tracing

# Whole audits over many seeds, which are too slow for CI.
test-power: $(DEV)/installed-dev
	$(DEV)/bin/pytest $(PYTEST_FLAGS) -m slow
	$(DEV)/bin/pytest $(PYTEST_FLAGS) tests/power

lint: $(DEV)/installed-dev
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports

test-libraries: $(LIBRARIES)/installed
	$(LIBRARIES)/bin/pytest $(PYTEST_FLAGS) tests/libraries

# As in a slim container: no extras, no other program on the PATH, and no clone at hand.
test-wheel: $(UV)
	$(PYTHON) -m venv --clear --without-pip $(WHEEL)
	$(UV) build --quiet --python $(WHEEL) --out-dir $(WHEEL)/dist
	$(UV_INSTALL) $(WHEEL) $(WHEEL)/dist/*.whl
	mkdir $(WHEEL)/work
	cd $(WHEEL)/work && env -i PATH="$(CURDIR)/$(WHEEL)/bin" \
		dpaudit run laplace --workers 2 --report report.md

# Rewrites the sample outputs and the picture in README.md and docs/.
examples: $(DEV)/installed-dev
	REFRESH_EXAMPLES=1 $(DEV)/bin/pytest $(PYTEST_FLAGS) tests/docs

# Runs the specs in the directories $(2) in the environment $(1), and fails on an unexpected
# verdict. All reports go to build/. The indexes and the sample reports are copied into audits/.
define write_reports
	set -e; for specs in $(2); do $(1)/bin/dpaudit run $$specs --report build/$$specs; done
	$(1)/bin/python audits/publish_reports.py $(2)
endef

reports: $(DEV)/installed $(LIBRARIES)/installed
	$(call write_reports,$(DEV),audits)
	$(call write_reports,$(LIBRARIES),audits/libraries audits/libraries/traces)

# Too slow for CI.
slow-libraries: $(SLOW)/installed
	$(call write_reports,$(SLOW),audits/slow_libraries audits/slow_libraries/traces)

# Libraries that run through `python=`, in environments without dpaudit. Too slow for CI.
foreign-libraries: $(DEV)/installed $(DPMM)/installed
	$(call write_reports,$(DEV),audits/foreign_libraries)

benchmarks: $(DEV)/installed-dev
	set -e; for name in $(BENCHMARKS); do $(DEV)/bin/python benchmarks/$$name.py; done

$(UV): .python-version
	$(PYTHON) -m venv --clear $(DEV)
	$(DEV)/bin/python -m pip install --quiet uv
	touch $@

$(DEV)/installed: pyproject.toml $(UV)
	$(UV_INSTALL) $(DEV) --compile-bytecode --editable .
	touch $@

$(DEV)/installed-dev: $(DEV)/installed
	$(UV_INSTALL) $(DEV) --compile-bytecode --editable '.[dev]'
	touch $@

$(LIBRARIES)/installed: pyproject.toml audits/libraries/requirements.txt | $(UV)
	$(UV_VENV) $(LIBRARIES_PYTHON) $(LIBRARIES)
	$(UV_INSTALL) $(LIBRARIES) --editable . pytest pytest-xdist \
		--requirement audits/libraries/requirements.txt
	touch $@

$(SLOW)/installed: pyproject.toml audits/slow_libraries/requirements.txt | $(UV)
	$(UV_VENV) $(LIBRARIES_PYTHON) $(SLOW)
	$(UV_INSTALL) $(SLOW) --editable . pytest \
		--requirement audits/slow_libraries/requirements.txt
	$(UV_INSTALL) $(SLOW) --no-deps smartnoise-synth==1.0.8
	touch $@

$(DPMM)/installed: audits/foreign_libraries/dpmm-requirements.txt | $(UV)
	$(UV_VENV) $(DPMM_PYTHON) $(DPMM)
	$(UV_INSTALL) $(DPMM) --requirement $<
	touch $@
