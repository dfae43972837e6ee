# docs/contributing.md describes these targets.

BPA := $(or $(CARGO_TARGET_DIR),target)/debug/bpa

# Worked out at first use, and only once. Every target has the same features, so dependencies are built once.
FEATURES = $(eval FEATURES := $(if $(shell scripts/libvirt-headers.sh && echo found),--all-features,\
	$(warning Going on without the libvirt feature.)))$(FEATURES)

# The API tests spend most of their time waiting.
export RUST_TEST_THREADS ?= 8

.PHONY: build debug demo test lint manifests check-manifests lab e2e bench fuzz

build:
	@scripts/libvirt-headers.sh || { echo "To build without libvirt: cargo build --release --locked" >&2; exit 1; }
	cargo build --locked --release --all-features

debug:
	cargo build --locked $(FEATURES)

demo: debug
	scripts/tools.sh test
	scripts/demo.sh $(BPA)

test:
	scripts/tools.sh test
	PATH="$(abspath $(or $(BPA_TOOLS),.tools))/bin:$$PATH" installer/tests/run.sh
	cargo test --locked $(FEATURES) --no-fail-fast
ifdef BPA_TEST_COMPAT
	cargo test --locked $(FEATURES) --test api -- --ignored compat::
endif

lint:
	scripts/tools.sh lint
	cargo fmt --check
	cargo clippy --locked --all-targets $(FEATURES) -- -D warnings
	scripts/lint.sh

manifests: debug
	$(BPA) manifests --crds >deploy/base/crds.yaml
	$(BPA) manifests --no-crds >deploy/base/operator.yaml

check-manifests: debug
	$(BPA) manifests --crds | diff -u deploy/base/crds.yaml -
	$(BPA) manifests --no-crds | diff -u deploy/base/operator.yaml -

lab:
	@e2etest/lab.sh announce
	$(MAKE) debug
	e2etest/lab.sh demo

e2e: debug
	e2etest/run.sh

bench:
	cargo bench --locked $(FEATURES) --bench leases

fuzz:
	fuzz/run.sh
