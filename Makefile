# Every target installs the programs that it needs into .tools/ first: see scripts/install-tools.
export PATH := $(CURDIR)/.tools/bin:$(PATH)
export SAM_CLI_TELEMETRY := 0
export CHECKPOINT_DISABLE := 1
export TFLINT_DISABLE_VERSION_CHECK := 1
export AWS_EC2_METADATA_DISABLED := true
# Older versions of make look for a recipe's program on the PATH that they started with.
SHELL := /usr/bin/env bash

# The commit of 0.1.0.
LAST_RELEASE := 0805635

.PHONY: test test-arm64 test-compat test-deploy lint tools audit dist fuzz bench simulate yardstick safety hosts

# Every check that needs no release build.
test: lint
	cargo test --workspace --locked
	cargo build --manifest-path fuzz/Cargo.toml --locked

# Deploys, updates and deletes the stack on an emulator: from source, from the release with the SAM
# CLI and with OpenTofu, and over the last release. It also builds and runs the image.
test-deploy: dist
	@scripts/install-tools sam ministack tofu terraform-provider-aws buildah
	scripts/build-release $(LAST_RELEASE)
	cargo test --workspace --locked --test deploy -- --nocapture

# Both functions, built for arm64, under qemu.
test-arm64:
	@scripts/install-tools cargo-lambda zig qemu-execve-aarch64 rust-arm64
	scripts/build-arm64
	cargo test --workspace --locked --test arm64

# The last release's functions beside these: its records, its queued messages and its URLs.
test-compat:
	scripts/build-release $(LAST_RELEASE)
	cargo test --workspace --locked --test compat

lint: tools
	cargo fmt --all --check
	shellcheck .ci/run $(filter-out %.py,$(wildcard scripts/*))
	ruff format --no-cache --check scripts
	ruff check --no-cache scripts
	mypy --strict --cache-dir .tools/mypy-cache --python-executable .tools/rattler/bin/python scripts
	actionlint .github/workflows/*.yml
	sam validate --lint --region us-east-1
	tofu fmt -check -recursive deploy/terraform
	tflint --chdir deploy/terraform --recursive
	scripts/check-dependencies
	cargo deny --locked check bans licenses sources
	cargo clippy --workspace --all-targets --locked -- -D warnings
	cargo clippy --workspace --test deploy --test compat --test arm64 --locked -- -D warnings
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --manifest-path fuzz/Cargo.toml --locked -- -D warnings

tools:
	@scripts/install-tools traefik-2.11.2 traefik-3.0.0 traefik-3.6.12 traefik-3.7.1 prometheus \
		prometheus-3 promtool vmagent chromium shellcheck actionlint rattler ruff mypy cargo-deny sam tofu \
		terraform-provider-aws tflint

# Apart from `test`, because it fetches the RustSec database and can fail on unchanged code.
audit:
	@scripts/install-tools cargo-deny
	cargo deny --locked check advisories

# For another machine's architecture, Rust needs that target: `rustup target add`.
ARCHITECTURE ?= x86_64
dist:
	@scripts/install-tools cargo-lambda zig
	scripts/package $(ARCHITECTURE)

# Needs nightly Rust and `cargo install cargo-fuzz`. The code has no `unsafe`, so no sanitizer.
# TARGET is one of the files in fuzz/fuzz_targets.
TARGET ?= traefik_labels
FUZZ_SECONDS ?= 1200
fuzz:
	mkdir -p fuzz/corpus/$(TARGET) fuzz/target
	awk '/^ *[a-z]/ { print "\"." $$1 "\"" }' render/src/traefik/labels/schema.txt > fuzz/target/fields.dict
	cargo +nightly fuzz run --sanitizer none $(TARGET) fuzz/corpus/$(TARGET) fuzz/seeds/$(TARGET) -- \
		$(if $(filter traefik_labels,$(TARGET)),-dict=fuzz/target/fields.dict) \
		-max_total_time=$(FUZZ_SECONDS) -timeout=10

# `make bench SECTIONS="polls starts"` runs some of it.
bench: dist
	@scripts/install-tools traefik-3.7.1
	cargo lambda build --release --locked --x86-64 --output-format zip --bin bare-read --bin empty-function
	cargo bench --workspace --locked --profile measure --bench bench -- $(SECTIONS)

# `make simulate SEEDS=1234` replays one schedule.
SEEDS ?= 0..100000
SIMULATION_SECONDS ?= 1200
simulate:
	SEEDS=$(SEEDS) SIMULATION_SECONDS=$(SIMULATION_SECONDS) cargo test --workspace --locked \
		--profile measure --test simulation -- --nocapture every_schedule

# One team's labels against the others', through real Traefik. `make test` runs 48 fleets.
FLEETS ?= 2000
yardstick:
	@scripts/install-tools traefik-3.7.1
	TRAEFIK_FLEETS=$(FLEETS) cargo test --workspace --locked --profile measure --test traefik -- \
		--nocapture yardstick

# Mutated labels and real requests, against the safety of every route. `make test` runs 100 fleets.
safety:
	@scripts/install-tools traefik-2.11.2 traefik-3.7.1
	TRAEFIK_FLEETS=$(FLEETS) cargo test --workspace --locked --test traefik -- --nocapture safety

# Generated rules and real requests, against the owners of reserved hosts. `make test` runs 100 fleets.
hosts:
	@scripts/install-tools traefik-2.11.2 traefik-3.7.1
	TRAEFIK_FLEETS=$(FLEETS) cargo test --workspace --locked --test traefik -- --nocapture hosts::
