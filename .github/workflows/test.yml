name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  make:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-latest
    # Debian 12, because that is where the pinned Prometheus comes from.
    container:
      image: rust:1.95-bookworm
      # buildah mounts the image's root.
      options: ${{ matrix.target == 'test-deploy' && '--privileged' || '' }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        target: [test, test-compat, test-deploy, test-arm64, audit]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # Two targets build an earlier commit.
          fetch-depth: 0
      - run: apt-get update && apt-get install --yes --no-install-recommends python3-venv
      - run: rustup component add clippy rustfmt
      - run: make ${{ matrix.target }}
