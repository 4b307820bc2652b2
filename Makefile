PYTHON ?= python3
SHARED ?= ../shared
DATA ?= $(or $(TMPDIR),/var/tmp)/millpond-data
EVERY ?= 1
POLARS_TESTS ?=
# Which of the slow tests and of the cluster's to run, as an expression of pytest's -k.
ONLY ?=
QUERIES ?= 100000
BIN := $(CURDIR)/.venv/bin
MISSED = touch $(DATA)/missed
RACE = $(SHARED)/tools/check --memory 512MiB --race --tables
export PATH := $(BIN):$(PATH)

.PHONY: demo test test-large test-workloads lint test-browser test-root test-cluster test-deploy test-install test-vm test-shared test-generated bench

demo: .venv/base
	$(BIN)/millpond demo

test: .venv/dev
	$(BIN)/pytest -n 2 --dist worksteal -m "not large"

test-large: .venv/dev
	$(BIN)/pytest -n 2 --dist worksteal -m large -k '$(ONLY)'

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs Chromium on the PATH, or named in CHROMIUM.
test-browser: .venv/dev
	$(BIN)/pytest tests/page/in_chromium.py tests/page/finding_queries.py

# Needs root, to mount a tiny filesystem in a namespace of its own.
test-root: .venv/dev
	unshare --mount $(BIN)/pytest tests/root/full_disk.py

# Needs root, iproute2 and SeaweedFS's `weed`, and the shared TPC-H queries.
test-cluster: .venv/dev $(DATA)/tpch1
	SHARED=$(abspath $(SHARED)) TPCH=$(DATA)/tpch1 tests/cluster/run $(BIN)/pytest --timeout 300 -k '$(ONLY)' tests/cluster/s3_*.py tests/cluster/ray_*.py

# Needs root, iproute2, openssl, helm, kube-apiserver and etcd, and the shared RayCluster definition.
test-deploy: .venv/dev
	SHARED=$(SHARED) $(BIN)/pytest tests/deploy/chart.py

# Installs a wheel and a git URL, each into a clean environment outside the checkout.
test-install: .venv/dev
	$(BIN)/pytest -n 2 tests/install/clean.py

# Needs qemu-system-x86, busybox-static, e2fsprogs and systemd from Debian. The guest is emulated, so it takes minutes.
test-vm: .venv/dev .venv/kernel
	VM_KERNEL=$(CURDIR)/.venv/kernel $(BIN)/pytest tests/vm/cgroups.py

# Needs the shared TPC-H queries, their checker, and DuckDB's own Parquet files.
test-workloads: .venv/dev $(DATA)/tpch0.1 $(DATA)/duckdb-parquet
	$(SHARED)/tools/check $(SHARED)/workloads/tpch --tables $(DATA)/tpch0.1 --memory 2GiB --split -- --workers 2 --partitions 4
	cd tests && $(BIN)/python -m suites.parquet $(abspath $(DATA))/duckdb-parquet

# Needs the other shared workloads and suites. Of DuckDB's SQL files it runs every EVERY-th.
test-shared: .venv/dev $(DATA)/duckdb-sql $(DATA)/delta-tables $(DATA)/iceberg-tables $(DATA)/polars-unit
	$(SHARED)/tools/check $(SHARED)/workloads/keys
	cd tests && $(BIN)/python -m suites.sql $(abspath $(DATA))/duckdb-sql --every $(EVERY)
	cd tests && $(BIN)/python -m suites.tables $(abspath $(DATA))/delta-tables $(abspath $(DATA))/iceberg-tables
	cd tests && $(BIN)/python -m suites.polars_tests $(abspath $(DATA))/polars-unit $(POLARS_TESTS)
	$(BIN)/python benchmarks/allocation.py $(SHARED)/tools/capped
	$(BIN)/python benchmarks/python_memory.py $(SHARED)/tools/capped

test-generated: .venv/dev
	cd tests && $(BIN)/python -m generator --count $(QUERIES)
	cd tests && $(BIN)/python -m generator.writes

# A missed target does not stop the run, but fails it at the end.
bench: .venv/bench $(DATA)/tpch0.01 $(DATA)/tpch1 $(DATA)/tpch3 $(DATA)/tpch10 $(DATA)/tpch50 $(DATA)/plain-tpch10 $(DATA)/tpcds2 $(DATA)/h2o
	rm -f $(DATA)/cold.jsonl $(DATA)/squeeze.jsonl $(DATA)/variants.jsonl $(DATA)/missed
	$(BIN)/python benchmarks/squeeze.py $(SHARED) $(DATA)/tpch10 $(DATA)/squeeze.jsonl --chart docs/images/squeeze.svg || $(MISSED)
	$(BIN)/python benchmarks/squeeze.py $(SHARED) $(DATA)/tpch10 $(DATA)/cold.jsonl --cold --engines millpond duckdb || $(MISSED)
	$(BIN)/python benchmarks/squeeze.py $(SHARED) $(DATA)/tpch10 $(DATA)/variants.jsonl --variants --engines millpond duckdb || $(MISSED)
	$(BIN)/python benchmarks/merge.py $(SHARED)/tools/capped $(DATA)/tpch10 || $(MISSED)
	$(BIN)/python benchmarks/many_table_files.py $(SHARED)/tools/capped || $(MISSED)
	$(BIN)/python benchmarks/polars_scripts.py $(SHARED) $(DATA)/tpch10 tpch || $(MISSED)
	$(BIN)/python benchmarks/polars_scripts.py $(SHARED) $(DATA)/tpch10 squeeze || $(MISSED)
	$(RACE) $(DATA)/h2o $(SHARED)/workloads/h2o $(SHARED)/workloads/slow --at-most 0.85 || $(MISSED)
	$(RACE) $(DATA)/h2o benchmarks/everyday/h2o --at-most 1 || $(MISSED)
	$(RACE) $(DATA)/tpch3 benchmarks/everyday/tpch --at-most 1 || $(MISSED)
	$(RACE) $(DATA)/tpcds2 benchmarks/everyday/tpcds --at-most 1 || $(MISSED)
	$(RACE) $(DATA)/tpcds2 $(SHARED)/workloads/tpcds --drop-limit || $(MISSED)
	$(BIN)/python benchmarks/predictions.py --results $(DATA)/squeeze.jsonl $(DATA)/variants.jsonl \
		--run $(SHARED)/workloads/h2o $(DATA)/h2o 512MiB --run $(SHARED)/workloads/tpch $(DATA)/tpch10 1GiB \
		--run benchmarks/everyday/h2o $(DATA)/h2o 512MiB --run benchmarks/everyday/tpch $(DATA)/tpch3 512MiB \
		--run benchmarks/everyday/tpcds $(DATA)/tpcds2 512MiB || $(MISSED)
	$(BIN)/python benchmarks/stubborn.py $(SHARED) || $(MISSED)
	$(BIN)/python benchmarks/overhead.py $(SHARED)/workloads/tpch $(DATA)/tpch0.01 || $(MISSED)
	$(BIN)/python benchmarks/tpch.py $(SHARED)/workloads/tpch $(DATA)/tpch10 --memory 1GiB --at-most 0.9 || $(MISSED)
	$(BIN)/python benchmarks/tpch.py $(SHARED)/workloads/tpch $(DATA)/tpch10 --memory 2GiB --workers 2 --at-most 1.5 || $(MISSED)
	$(BIN)/python benchmarks/scaling.py $(SHARED)/workloads/squeeze $(DATA)/tpch1 $(DATA)/tpch10 || $(MISSED)
	$(BIN)/python benchmarks/scaling.py $(SHARED)/workloads/squeeze $(DATA)/tpch10 $(DATA)/tpch50 --memory 256MiB --only 02 07 10 12 --at-most 6.5 || $(MISSED)
	tests/cluster/run $(BIN)/python benchmarks/cluster.py $(SHARED)/workloads/tpch $(DATA)/tpch10 || $(MISSED)
	$(BIN)/python benchmarks/simulation.py || $(MISSED)
	$(BIN)/python benchmarks/files.py $(SHARED)/tools/capped || $(MISSED)
	$(BIN)/python benchmarks/persist.py || $(MISSED)
	$(BIN)/python benchmarks/functions.py $(DATA)/tpch10/orders || $(MISSED)
	$(BIN)/python benchmarks/dashboard.py || $(MISSED)
	$(BIN)/python benchmarks/gray_sort.py $(SHARED)/tools/capped || $(MISSED)
	! test -e $(DATA)/missed

$(DATA)/tpch%: | .venv/dev
	rm -rf $@.partial
	$(BIN)/tpchgen-cli parquet -s $* $(if $(filter 10 50,$*),--parts $*) --output-dir=$@.partial
	mv $@.partial $@

$(DATA)/plain-%: $(DATA)/%
	rm -rf $@.partial
	$(BIN)/python benchmarks/peers/plain_copy.py $< $@.partial
	mv $@.partial $@

$(DATA)/tpcds%: | .venv/bench
	rm -rf $@.partial
	$(BIN)/tpcgen-cli tpcds parquet -s $* --output-dir=$@.partial
	mv $@.partial $@

$(DATA)/h2o: | .venv/dev
	rm -rf $@.partial
	$(SHARED)/tools/h2o-data $@.partial
	mv $@.partial $@

$(addprefix $(DATA)/,duckdb-sql duckdb-parquet delta-tables iceberg-tables polars-unit):
	rm -rf $@.partial && mkdir -p $@.partial
	tar -xf $(SHARED)/suites/$(@F).tar.xz -C $@.partial --strip-components=1
	mv $@.partial $@

.venv/kernel: | .venv/base
	rm -rf $@.partial && mkdir $@.partial
	cd $@.partial && apt-get download $$(apt-cache depends linux-image-amd64 | awk '/Depends/ {print $$2; exit}')
	dpkg-deb -x $@.partial/*.deb $@.partial && rm $@.partial/*.deb
	mv $@.partial $@

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m compileall -q src
	touch $@

.venv/dev: .venv/base
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

.venv/bench: .venv/dev
	$(BIN)/pip install --quiet --editable ".[bench]"
	touch $@
