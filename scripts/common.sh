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

install_python() {
  if ! cmp -s scripts/requirements.txt "$OUTLAST_TEST_TOOLS/python/installed.txt"; then
    need python3 "Python 3.11 or later"
    python3 -m venv "$OUTLAST_TEST_TOOLS/python"
    "$OUTLAST_TEST_TOOLS/python/bin/pip" install --quiet --requirement scripts/requirements.txt
    cp scripts/requirements.txt "$OUTLAST_TEST_TOOLS/python/installed.txt"
  fi
}

# Copies the source, and makes edits to the copy, each given as FILE OLD NEW. Leaves the shell in
# the copy, with a build directory of its own.
enter_edited_copy() {
  local copy=$OUTLAST_TEST_TOOLS/edited/source text
  rm -rf "$copy"
  mkdir -p "$copy"
  cp -R Cargo.toml Cargo.lock README.md crates examples tests "$copy"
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
