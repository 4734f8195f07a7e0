# Every target installs the programs that it needs into .tools/ first: see scripts/install-tools.
export PATH := $(CURDIR)/.tools/bin:$(PATH)
export SAM_CLI_TELEMETRY := 0
export CHECKPOINT_DISABLE := 1
export AWS_EC2_METADATA_DISABLED := true
# Older versions of make look for a recipe's program on the PATH that they started with.
SHELL := /usr/bin/env bash

VERSION := $(shell sed -n 's/^version = "\(.*\)"$$/\1/p' Cargo.toml)
COMMAND := cloudmap-sd-$(VERSION)-x86_64-linux

.PHONY: test test-compat test-deploy lint tools audit dist fuzz bench simulate yardstick

# Every check that needs no release build.
test: lint
	cargo test --workspace --locked
	cargo build --manifest-path fuzz/Cargo.toml --locked

# Builds the stack with the SAM CLI, and deploys, updates and deletes it on an emulator.
test-deploy:
	@scripts/install-tools sam cargo-lambda zig ministack
	cargo test --workspace --locked --test deploy -- --nocapture

# The first release's tests against this code, and its functions beside these.
test-compat:
	scripts/build-release 5e8775b
	cargo test --workspace --locked --test compat

lint: tools
	cargo fmt --all --check
	shellcheck .ci/run scripts/install-tools scripts/build-release
	ruff format --no-cache --check scripts
	ruff check --no-cache scripts
	mypy --strict --cache-dir .tools/mypy-cache --python-executable .tools/rattler/bin/python scripts
	actionlint .github/workflows/*.yml
	sam validate --lint --region us-east-1
	cargo deny --locked check bans licenses sources
	cargo clippy --workspace --all-targets --locked -- -D warnings
	cargo clippy --workspace --test deploy --test compat --locked -- -D warnings
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --manifest-path fuzz/Cargo.toml --locked -- -D warnings

tools:
	@scripts/install-tools traefik-2.11.2 traefik-3.0.0 traefik-3.6.12 traefik-3.7.1 prometheus \
		chromium shellcheck actionlint rattler ruff mypy cargo-deny sam tofu terraform-provider-aws

# Apart from `test`, because it fetches the RustSec database and can fail on unchanged code.
audit:
	@scripts/install-tools cargo-deny
	cargo deny --locked check advisories

# The same build as `sam build`, so that each reuses what the other compiled.
dist:
	@scripts/install-tools cargo-lambda zig
	rm -rf dist
	mkdir -p dist/$(COMMAND)
	cargo lambda build --release --locked --output-format zip --bin annotator --bin discovery
	cp target/lambda/annotator/bootstrap.zip dist/annotator.zip
	cp target/lambda/discovery/bootstrap.zip dist/discovery.zip
	cargo lambda build --release --locked --bin cloudmap-sd
	cp target/lambda/cloudmap-sd/bootstrap dist/$(COMMAND)/cloudmap-sd
	cp LICENSE dist/$(COMMAND)
	tar -C dist -czf dist/$(COMMAND).tar.gz $(COMMAND)
	rm -r dist/$(COMMAND)
	cd dist && sha256sum -- *.zip *.tar.gz > SHA256SUMS

# Needs nightly Rust and `cargo install cargo-fuzz`. The code has no `unsafe`, so no sanitizer.
FUZZ_SECONDS ?= 600
fuzz:
	mkdir -p fuzz/corpus fuzz/target
	awk '/^ *[a-z]/ { print "\"." $$1 "\"" }' render/src/traefik/labels/schema.txt > fuzz/target/fields.dict
	cargo +nightly fuzz run --sanitizer none traefik_labels fuzz/corpus fuzz/seeds -- \
		-dict=fuzz/target/fields.dict -max_total_time=$(FUZZ_SECONDS) -timeout=10

# `make bench SECTIONS="polls starts"` runs some of it.
bench: dist
	@scripts/install-tools traefik-3.7.1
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
