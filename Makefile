# Each target sets up what it needs: tools in .venv, vLLM releases in .envs.
PYTHON ?= python3
JOBS ?= 2
RUN := .venv/bin/python -m

.PHONY: demo quick test engine census engine-census differential matrix patch docs release backtest bench clean

demo: .venv/ready
	$(RUN) examples.demo

quick: .venv/ready
	$(RUN) nox --allow-parallel --parallel $(JOBS) -s recent unit lint

test: .venv/ready
	$(RUN) nox --allow-parallel --parallel $(JOBS)

engine: .venv/ready
	$(RUN) nox -s engine evidence

census: .venv/ready
	$(RUN) nox -s census -- $(RELEASE)

engine-census: .venv/ready
	$(RUN) nox -s engine_census

differential: .venv/ready
	$(RUN) nox -s differential upstream -- $(RELEASE)

matrix: .venv/ready
	$(RUN) nox -s matrix -- $(RELEASE)
	$(if $(RELEASE),,$(RUN) nox --allow-parallel --parallel $(JOBS) -s further_suites)

patch: .venv/ready
	$(RUN) nox -s patch -- $(ID)

docs: .venv/ready
	$(RUN) nox -s docs

release: .venv/ready
	$(RUN) nox -s release -- $(RELEASE)
	$(RUN) nox -s matrix census -- $(RELEASE)

backtest: .venv/ready
	$(RUN) nox -s backtest hidden

bench: .venv/ready
	$(RUN) nox -s bench_worth bench_stacks bench bench_mrope bench_drafting bench_device_ops bench_startup

clean:
	rm -rf .venv .envs build *.egg-info

.venv/ready: requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "vLLM 0.35 needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv --clear .venv
	$(RUN) pip install --quiet -r requirements-dev.txt
	touch $@
