# docs/contributing.md describes these targets.

BPA := $(or $(CARGO_TARGET_DIR),target)/debug/bpa
# bpa-node is a crate of its own, with a build folder of its own.
NODE_TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))/node
NODE_CARGO := cd installer/node && CARGO_TARGET_DIR=$(NODE_TARGET) cargo
RELEASED := $(or $(CARGO_TARGET_DIR),target)/released
TOOLS := $(abspath $(or $(BPA_TOOLS),.tools))

# Worked out at first use, and only once. Every target has the same features, so dependencies are built once.
FEATURES = $(eval FEATURES := $(if $(shell scripts/libvirt-headers.sh && echo found),--all-features,\
	$(warning Going on without the libvirt feature.)))$(FEATURES)

# The API tests spend most of their time waiting.
export RUST_TEST_THREADS ?= 8

.PHONY: build debug node released demo build-tests test test-oldest lint manifests check-manifests check-api check-package lab e2e bench fuzz

build:
	@scripts/libvirt-headers.sh || { echo "To build without libvirt: cargo build --release --locked" >&2; exit 1; }
	cargo build --locked --release --all-features

debug:
	cargo build --locked $(FEATURES)

node:
	CARGO_TARGET_DIR=$(NODE_TARGET) installer/node/build.sh $(NODE_TARGET)/hosts

# The last release's operator, which verifiers upgrade from and roll back to.
released:
	mkdir -p $(RELEASED)
	git archive $$(cat scripts/last-release) | tar -C $(RELEASED) -x
	cd $(RELEASED) && CARGO_TARGET_DIR=target cargo build --locked

demo: debug
	scripts/tools.sh test
	scripts/demo.sh $(BPA)

build-tests:
	$(NODE_CARGO) test --locked --no-run
	cargo test --locked $(FEATURES) --no-run

test:
	scripts/tools.sh test
	PATH="$(TOOLS)/bin:$$PATH" installer/tests/run.sh
	$(NODE_CARGO) test --locked
	cargo test --locked $(FEATURES) --no-fail-fast
ifdef BPA_TEST_COMPAT
	cargo test --locked $(FEATURES) --test api -- --ignored compat::
endif

# TESTS narrows the API tests, as the arguments of `cargo test` do.
test-oldest:
	scripts/tools.sh test oldest
	BPA_TEST_KUBERNETES=$(TOOLS)/kubernetes/oldest/bin cargo test --locked $(FEATURES) --test api -- $(TESTS)

lint:
	scripts/tools.sh lint
	cargo fmt --check
	@# `cargo fmt` does not see the modules that the `operations!` macro declares.
	rustfmt --check --edition 2024 src/ops/*.rs
	cargo clippy --locked --all-targets $(FEATURES) -- -D warnings
	$(NODE_CARGO) fmt --all --check
	$(NODE_CARGO) clippy --locked --all-targets -- -D warnings
	$(TOOLS)/bin/cargo-deny --locked check licenses
	$(TOOLS)/bin/cargo-deny --locked --manifest-path installer/node/Cargo.toml check --config deny.toml licenses
	scripts/lint.sh

manifests: debug
	$(BPA) manifests --crds >deploy/base/crds.yaml
	$(BPA) manifests --no-crds >deploy/base/operator.yaml
	$(BPA) manifests --reference >docs/reference.md

check-manifests: debug
	$(BPA) manifests --crds | diff -u deploy/base/crds.yaml -
	$(BPA) manifests --no-crds | diff -u deploy/base/operator.yaml -
	$(BPA) manifests --reference | diff -u docs/reference.md -

check-api:
	scripts/tools.sh api
	scripts/check-api.sh

check-package:
	scripts/check-package.sh

lab:
	@e2etest/lab.sh announce
	$(MAKE) debug node
	e2etest/lab.sh demo

e2e: debug node released
	e2etest/run.sh

bench:
	scripts/tools.sh test
	cargo bench --locked $(FEATURES) --no-fail-fast --bench leases --bench fleet

fuzz:
	fuzz/run.sh
