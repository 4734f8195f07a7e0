name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        architecture: [x86_64, arm64]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: The tag is the version in Cargo.toml
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: rustup toolchain install 1.95 --profile minimal --target aarch64-unknown-linux-gnu && rustup default 1.95
      - run: make dist ARCHITECTURE=${{ matrix.architecture }}
      - uses: actions/upload-artifact@v4
        with:
          name: linux-${{ matrix.architecture }}
          path: dist/*.tar.gz

  macos:
    runs-on: macos-latest
    strategy:
      matrix:
        machine: [x86_64, aarch64]
    env:
      MACHINE: ${{ matrix.machine }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal --target "$MACHINE-apple-darwin" && rustup default 1.95
      - run: |
          cargo build --release --locked --target "$MACHINE-apple-darwin" --bin cloudmap-sd
          folder=cloudmap-sd-${GITHUB_REF_NAME#v}-$MACHINE-macos
          mkdir "$folder"
          cp "target/$MACHINE-apple-darwin/release/cloudmap-sd" LICENSE "$folder"
          tar -czf "$folder.tar.gz" "$folder"
      - uses: actions/upload-artifact@v4
        with:
          name: macos-${{ matrix.machine }}
          path: "*.tar.gz"

  publish:
    needs: [linux, macos]
    runs-on: ubuntu-latest
    permissions:
      attestations: write
      contents: write
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum -- *.tar.gz > SHA256SUMS
      - uses: actions/attest-build-provenance@v2
        with:
          subject-path: "*.tar.gz"
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes ./*.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
