# shellcheck shell=bash
# Shared by the scripts beside it, which run from the root of the repository.

export OUTLAST_TEST_TOOLS="${OUTLAST_TEST_TOOLS:-$PWD/target/tools}"

need() {
  command -v "$1" >/dev/null || {
    echo "error: \`$1\` is not installed; it comes with $2" >&2
    exit 1
  }
}

# install_npm PACKAGE.JSON DIRECTORY
install_npm() {
  if ! cmp -s "$1" "$2/installed.json"; then
    need npm "Node.js 20 or later"
    mkdir -p "$2"
    cp "$1" "$2/package.json"
    npm install --prefix "$2" --ignore-scripts --no-audit --no-fund --no-package-lock
    cp "$1" "$2/installed.json"
  fi
}

# install_pip REQUIREMENTS.TXT DIRECTORY
install_pip() {
  if ! cmp -s "$1" "$2/installed.txt"; then
    need python3 "Python 3.11 or later"
    python3 -m venv "$2"
    "$2/bin/pip" install --quiet --requirement "$1"
    cp "$1" "$2/installed.txt"
  fi
}

install_python() {
  install_pip scripts/requirements.txt "$OUTLAST_TEST_TOOLS/python"
}

install_modal() {
  install_pip tests/sandbox/requirements.txt "$OUTLAST_TEST_TOOLS/modal"
}

install_web_tools() {
  install_npm tests/web/package.json "$OUTLAST_TEST_TOOLS/web"
}

# Sets CHROMIUM to the browser for the web UI's tests. As root on Debian, it installs one if need be.
install_browser() {
  install_web_tools
  CHROMIUM=${CHROMIUM:-$(command -v chromium chromium-browser google-chrome | head -n 1 || true)}
  if [ -z "$CHROMIUM" ] && [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update -qq && apt-get install -qq --yes --no-install-recommends chromium
  fi
  export CHROMIUM=${CHROMIUM:-chromium}
  need "$CHROMIUM" "the package chromium; or set CHROMIUM to the path of Chrome or Chromium"
}

# Puts a `bwrap` on the PATH, and checks that it works where the tests will run.
install_bubblewrap() {
  local own=$OUTLAST_TEST_TOOLS/bubblewrap
  PATH=$PATH:$own/bin
  if ! command -v bwrap >/dev/null; then
    if command -v micromamba >/dev/null; then
      micromamba create --quiet --yes --prefix "$own" --override-channels --channel conda-forge bubblewrap
    elif command -v apt-get >/dev/null; then
      mkdir -p "$own"
      (cd "$own" && apt-get download bubblewrap && dpkg-deb --extract ./*.deb . && ln -sfn usr/bin bin) || true
    fi
  fi
  need bwrap "the package bubblewrap"
  loopback_only bwrap --unshare-all --ro-bind / / --proc /proc true || {
    echo "error: the sandbox tests need bubblewrap to work, and it must be allowed user namespaces" >&2
    exit 1
  }
}

# Copies the source, and makes edits to the copy, each given as FILE OLD NEW. Leaves the shell in
# the copy, with a build directory of its own.
enter_edited_copy() {
  local copy=$OUTLAST_TEST_TOOLS/edited/source text
  rm -rf "$copy"
  mkdir -p "$copy"
  cp -R Cargo.toml Cargo.lock README.md clippy.toml crates examples tests "$copy"
  cd "$copy" || exit
  while [ $# -gt 0 ]; do
    text=$(<"$1")
    [[ $text == *"$2"* ]] || {
      echo "error: $1 no longer holds the text that this script edits: $2" >&2
      exit 1
    }
    printf '%s\n' "${text%%"$2"*}$3${text#*"$2"}" >"$1"
    shift 3
  done
  export CARGO_TARGET_DIR=$OUTLAST_TEST_TOOLS/edited/target
}

# Runs a command in a network that has only loopback. Restate looks online for a newer release at
# every start, and no setting stops that.
loopback_only() {
  if [ "$(uname)" != Linux ]; then
    "$@"
    return
  fi
  PATH=$PATH:/usr/sbin:/sbin need ip iproute2
  need unshare util-linux
  # shellcheck disable=SC2016
  unshare --map-root-user --net --mount sh -c 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"' sh "$@"
}
