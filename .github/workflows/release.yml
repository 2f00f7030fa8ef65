# A tag such as v0.1.0 becomes a draft release, with an archive and that version's changes.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yml

  build:
    # The binary needs the glibc that it was built with, so this is an older one.
    runs-on: ubuntu-22.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install Rust
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95
      - name: Check the tag against Cargo.toml and CHANGELOG.md
        run: |
          version=${GITHUB_REF_NAME#v}
          grep --fixed-strings --line-regexp "version = \"$version\"" Cargo.toml
          mkdir -p target/dist
          awk -v version="$version" '/^## / { on = $2 == version; next } on' CHANGELOG.md >target/dist/notes.md
          grep --quiet . target/dist/notes.md
      - run: scripts/check-install
        env:
          CARGO_TARGET_DIR: target
      - run: REPOSITORY=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY scripts/release
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist

  draft:
    needs: [test, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes-file notes.md outlast-*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
