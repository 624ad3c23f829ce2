# shellcheck shell=bash
# What the scripts beside this file share: where things are, and installing tools on first use.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${MUSTER_DEV_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/muster-dev}
# shellcheck disable=SC2034 # The scripts that source this file use it.
target=${CARGO_TARGET_DIR:-$root/target}
wasm_target=wasm32-unknown-unknown

has_wasm_target() {
    [[ -d $("$1" --print target-libdir --target "$wasm_target" 2>/dev/null) ]]
}

# Prints the directory of a cargo and rustc that can build for WebAssembly.
wasm_toolchain() {
    local version=1.96.0
    local conda=$cache/wasm-rust
    if ! has_wasm_target rustc; then
        if has_wasm_target "$conda/bin/rustc"; then
            echo "$conda/bin"
            return
        elif command -v micromamba >/dev/null; then
            micromamba create --yes --quiet --prefix "$conda" --channel conda-forge \
                "rust=$version" "rust-std-$wasm_target=$version" >&2 || return
            echo "$conda/bin"
            return
        fi
        rustup target add "$wasm_target" >&2 || return
    fi
    dirname "$(command -v rustc)"
}

requirements=$root/tests/requirements

# The packages in the file $1, one to a line.
listed() {
    grep -Ev '^(#|$)' "$1"
}

# Prints a directory in the cache, for the name $1 and the text on standard input. If the directory is
# new, the remaining arguments are first run, with its path added, to fill it.
cached() {
    local digest prefix
    digest=$(sha256sum) || return
    prefix=$cache/$1-${digest:0:12}
    mkdir -p "$cache"
    (
        flock 9
        [[ -e $prefix/complete ]] && exit
        echo "Installing $1 into $prefix"
        rm -rf "$prefix" && "${@:2}" "$prefix" && touch "$prefix/complete"
    ) 9>"$cache/$1.lock" >&2 || return
    echo "$prefix"
}

install_uv() {
    python3 -m venv "$2" && "$2/bin/pip" install --quiet "uv==$1"
}

install_conda() {
    micromamba create --yes --quiet --prefix "$2" --override-channels --channel conda-forge --file "$1"
}

# uv installs the large frameworks several times faster than pip does.
install_python() {
    local version=0.14.0 base=$requirements/$1.conda.txt without_deps=$requirements/$1.no-deps.txt uv install
    uv=$(cached uv install_uv "$version" <<<"$version")/bin/uv || return
    if [[ -e $base ]] && command -v micromamba >/dev/null; then
        install_conda "$base" "$2" || return
    else
        python3 -m venv "$2" || return
    fi
    install=("$uv" pip install --quiet --no-cache --system-certs --python "$2/bin/python")
    "${install[@]}" --requirement "$requirements/$1.txt" || return
    [[ ! -e $without_deps ]] || "${install[@]}" --no-deps --requirement "$without_deps"
}

install_npm() {
    listed "$1" | xargs npm install --silent --no-audit --no-fund --prefix "$2"
}

unpack_debian() (
    mkdir "$2" && cd "$2" || exit
    apt-get update -qq && listed "$1" | xargs apt-get download -qq -o APT::Sandbox::User=root || exit
    find . -maxdepth 1 -name '*.deb' -exec dpkg --extract {} . \; -delete
)

# Prints the directory of a Python environment that holds tests/requirements/NAME.txt.
python_environment() {
    cached "$1" install_python "$1" < <(python3 --version && cat "$requirements/$1".{txt,conda.txt,no-deps.txt} 2>/dev/null)
}

# Each of these prints the directory that holds tests/requirements/NAME.txt. Without its installer it
# prints nothing, and the tests that need the directory report a skip.
conda_environment() {
    command -v micromamba >/dev/null || return 0
    cached "$1" install_conda "$requirements/$1.txt" < <(cat "$requirements/$1.txt")
}

npm_environment() {
    command -v npm >/dev/null || return 0
    cached "$1" install_npm "$requirements/$1.txt" < <(cat "$requirements/$1.txt")
}

debian_environment() {
    [[ $(id -u) == 0 ]] && command -v apt-get >/dev/null || return 0
    cached "$1" unpack_debian "$requirements/$1.txt" < <(cat "$requirements/$1.txt")
}

# Makes the directory $2 hold the files of $1. Those that are equal keep their times, so that cargo
# need not rebuild what depends on them.
replace_files() {
    local file
    for file in "$2"/*; do
        [[ -e $1/${file##*/} ]] || rm -f "$file"
    done
    for file in "$1"/*; do
        cmp -s "$file" "$2/${file##*/}" || cp "$file" "$2/"
    done
}

# Installs the packages that the file $1 lists, without starting their services. That takes root
# and apt; elsewhere the tests that need them report a skip.
debian_packages() (
    mapfile -t packages < <(listed "$1")
    [[ $(id -u) == 0 ]] && command -v apt-get >/dev/null || exit 0
    installed=$(dpkg-query --show --showformat '${db:Status-Status}\n' "${packages[@]}" 2>/dev/null || true)
    [[ $(grep -cx installed <<<"$installed") == "${#packages[@]}" ]] && exit 0
    policy=/usr/sbin/policy-rc.d
    if [[ ! -e $policy ]]; then
        trap 'rm -f "$policy"' EXIT
        printf '#!/bin/sh\nexit 101\n' >"$policy"
        chmod +x "$policy"
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${packages[@]}"
)
