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

# Prints the directory of a virtual environment that holds tests/requirements/NAME.txt.
python_environment() {
    local requirements=$root/tests/requirements/$1.txt digest venv
    digest=$({ python3 --version && cat "$requirements"; } | sha256sum) || return
    venv=$cache/$1-${digest:0:12}
    if [[ ! -e $venv/complete ]]; then
        echo "Installing tests/requirements/$1.txt into $venv" >&2
        python3 -m venv --clear "$venv" >&2 || return
        "$venv/bin/pip" install --quiet --no-compile --requirement "$requirements" >&2 || return
        touch "$venv/complete"
    fi
    echo "$venv"
}

# Prints the directory of a conda environment that holds tests/requirements/NAME.txt. That takes
# micromamba; without it this prints nothing, and the tests that need the environment report a skip.
conda_environment() {
    local requirements=$root/tests/requirements/$1.txt digest prefix
    digest=$(sha256sum <"$requirements") || return
    prefix=$cache/$1-${digest:0:12}
    if [[ ! -e $prefix/complete ]]; then
        command -v micromamba >/dev/null || return 0
        echo "Installing tests/requirements/$1.txt into $prefix" >&2
        rm -rf "$prefix"
        micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
            --file "$requirements" >&2 || return
        touch "$prefix/complete"
    fi
    echo "$prefix"
}

# Prints the directory of the programs in tests/requirements/NAME.txt, or nothing without npm.
npm_environment() {
    local requirements=$root/tests/requirements/$1.txt digest prefix packages
    digest=$(sha256sum <"$requirements") || return
    prefix=$cache/$1-${digest:0:12}
    if [[ ! -e $prefix/complete ]]; then
        command -v npm >/dev/null || return 0
        echo "Installing tests/requirements/$1.txt into $prefix" >&2
        mapfile -t packages < <(grep -Ev '^(#|$)' "$requirements")
        npm install --silent --no-audit --no-fund --prefix "$prefix" "${packages[@]}" >&2 || return
        touch "$prefix/complete"
    fi
    echo "$prefix/node_modules/.bin"
}

# Prints the path of cargo-semver-checks. A debug build is ready minutes sooner, and is fast enough.
semver_checks() {
    local version=0.51.0
    local prefix=$cache/cargo-semver-checks-$version
    if [[ ! -x $prefix/bin/cargo-semver-checks ]]; then
        echo "Installing cargo-semver-checks $version into $prefix" >&2
        # Its manifest has even a debug build optimise every dependency.
        CARGO_PROFILE_DEV_DEBUG=0 cargo install --quiet --locked --debug --root "$prefix" \
            --config 'profile.dev.package."*".opt-level=0' \
            --version "$version" cargo-semver-checks >&2 || return
    fi
    echo "$prefix/bin/cargo-semver-checks"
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
    mapfile -t packages < <(grep -Ev '^(#|$)' "$1")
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
