BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt
OLDEST_KAFKA := .cache/confluent-kafka-2.6.0
ATHERIS := .cache/atheris-3.0.0
BIOME := .cache/node/node_modules/.bin/biome
# It fills two cores by itself, and would starve the tests beside it.
SHORT_CHAOS := tests/chaos/test_short.py

# Tests spend much of their time waiting, so more workers than cores finish sooner.
WORKERS ?= 4

# Without cached bytecode, each of the hundreds of processes that the tests start compiles anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-main test-oldest-kafka test-versions test-infrastructure lint lint-js format-js
.PHONY: test-image cluster chaos soak fuzz bench services servers jars
# Only the steps that `test` names run side by side.
ifeq ($(MAKELEVEL),0)
.NOTPARALLEL:
endif

# The embedded platform with simulated vendors. Needs only Python 3.11 or later.
run: .venv/runtime.stamp
	$(BIN)/pabal demo

# Everything, against real Kafka, Redis and PostgreSQL.
test:
	@scripts/install-services toolchains
	$(MAKE) -j 4 servers lint jars $(OLDEST_KAFKA)
	$(BIN)/python -m compileall -q src
	$(MAKE) -j 2 test-main test-oldest-kafka
	$(BIN)/pytest $(SHORT_CHAOS)

test-main: services .venv/dev.stamp
	$(BIN)/pytest -n $(WORKERS) --dist loadfile --no-loadscope-reorder \
		--ignore $(SHORT_CHAOS) --ignore tests/infrastructure --ignore tests/image

# The consumer's core on the oldest confluent-kafka allowed.
test-oldest-kafka: services .venv/dev.stamp $(OLDEST_KAFKA)
	PYTHONPATH=$(OLDEST_KAFKA) $(BIN)/pytest -q -k 'not hot_key and not wide and not dies' \
		tests/log/test_contract.py tests/log/test_kafka*.py \
		tests/consumer/test_on_kafka.py tests/consumer/test_kafka_faults.py \
		tests/consumer/test_takeover.py tests/consumer/test_health.py

# Every dependency at its lower bound, then each minor release of confluent-kafka.
test-versions: services .venv/dev.stamp
	scripts/test-versions

# Pabal against the programs that companies run around it, and against its last release.
test-infrastructure: services .venv/dev.stamp
	@scripts/install-services infrastructure
	$(BIN)/pytest tests/infrastructure

# Builds the image with buildah, and runs it. Needs root on Linux.
test-image: .venv/dev.stamp
	@scripts/install-services image
	$(BIN)/pytest tests/image

lint: .venv/dev.stamp lint-js
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The console's JavaScript. Needs Node.js, which `make run` does not.
lint-js:
	@scripts/install-node-tools
	$(BIOME) ci --error-on-warnings

format-js:
	@scripts/install-node-tools
	$(BIOME) check --write --error-on-warnings

# Pabal on local Kafka, Redis, PostgreSQL and the simulators, until Ctrl-C.
cluster: services .venv/dev.stamp
	$(BIN)/python -m tests.support.cluster

# The guarantees under faults: 20 seeds on three brokers, the embedded files, overload, an upgrade.
chaos: services .venv/dev.stamp
	$(BIN)/python -m tests.chaos
	$(BIN)/python -m tests.chaos.embedded
	$(BIN)/python -m tests.chaos.overload
	$(BIN)/python -m tests.chaos.upgrade

soak: services .venv/dev.stamp
	$(BIN)/python -m tests.chaos.soak

# Each of Pabal's own parsers, for a minute.
fuzz: .venv/dev.stamp $(ATHERIS)
	PYTHONPATH=$(ATHERIS) $(BIN)/python -m tests.fuzz $(FUZZ)

bench: services .venv/dev.stamp
	$(BIN)/python -m benchmarks

services:
	@scripts/install-services

servers:
	@scripts/install-services servers

# Kafka and the other Java libraries, which the tests would otherwise wait for.
jars: | $(BIN)/pip
	$(BIN)/python -m tests.support.java

$(OLDEST_KAFKA): | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --target $@ confluent-kafka==2.6.0

# Not among the development tools, since it has wheels for few platforms.
$(ATHERIS): | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --target $@ atheris==3.0.0

$(BIN)/pip:
	@scripts/create-venv

.venv/runtime.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Pabal into .venv"
	$(INSTALL) -e .
	@touch $@

.venv/dev.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Pabal and its development tools into .venv"
	$(INSTALL) -e '.[dev]'
	@touch $@ .venv/runtime.stamp
