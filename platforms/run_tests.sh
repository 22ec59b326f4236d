#!/usr/bin/env bash
# Build a wheel for one platform, install it, and run the core tests on it.
# Usage: platforms/run_tests.sh windows|arm|clang [arguments of pytest]
#
# The file PLATFORM/settings.sh names the Debian packages and the Python of the build. It can define
# `prepare`, which completes the set-up, `before_tests`, and `target_python`, which starts the Python
# under test.
set -euo pipefail
cd "$(dirname "$0")/.."
platform=$1
shift

settings=$PWD/platforms/$platform
cache=${SPDICT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/spdict}/$platform
tools=$cache/tools   # the Python that builds the wheel
target=$cache/python # the Python of another platform, which runs the tests
output=$PWD/build/$platform
unset PYTHONPATH # it could lead to the sources, which would hide the wheel
export PATH=$tools/bin:$PATH CCACHE_BASEDIR=$PWD

# create_environment FOLDER ARGUMENTS installs packages from conda-forge, unless the folder has them.
create_environment() {
    [ -s "$1/conda-meta/history" ] || micromamba create --quiet --yes -c conda-forge --prefix "$@"
}

# install ARGUMENTS adds wheels to the Python under test.
install() {
    uv pip install --quiet --python "$tools" --compile-bytecode "${install_options[@]}" "$@"
}

# cross_compile_for TAG names the wheel's platform. Meson learns about that platform from two files,
# and the paths in them are relative to the cache.
cross_compile_for() {
    wheel_platform=$1
    cp --preserve "$settings"/{cross.ini,build-details.json} "$cache"
    build_options=(
        "-Csetup-args=--cross-file=$cache/cross.ini"
        "-Csetup-args=-Dpython.build_config=$cache/build-details.json"
    )
}

# build_client FILE COMPILER ARGUMENTS compiles the extension that tests `spdict.cython_api`, from the
# declarations in the installed wheel. The Python of another platform has no compiler to do that.
build_client() {
    export SPDICT_TEST_CLIENT=$output/client
    mkdir -p "$SPDICT_TEST_CLIENT"
    (cd "$SPDICT_TEST_CLIENT" && cython -3 -I "$site_packages" "$OLDPWD/tests/outside/client.pyx" -o client.c)
    ccache "$2" -O2 -fPIC -c -I "$python_headers" "$SPDICT_TEST_CLIENT/client.c" -o "$output/client.o"
    "$2" -shared "$output/client.o" "${@:3}" -o "$SPDICT_TEST_CLIENT/$1"
}

prepare() { :; }
before_tests() { :; }
target_python() { python "$@"; }
install_options=() build_options=() wheel_platform=linux-$(uname -m)
# shellcheck source=platforms/windows/settings.sh
source "$settings/settings.sh"

if ! dpkg --status ccache "${debian_packages[@]}" &>/dev/null; then
    as_root=$([ "$EUID" = 0 ] || echo sudo)
    $as_root apt-get update
    $as_root apt-get install --yes --no-install-recommends ccache "${debian_packages[@]}"
fi
create_environment "$tools" "$python" pip uv
uv pip install --quiet --python "$tools" --upgrade --group build
prepare
# Cython reads the NumPy of the build, and the compiler reads that of the target: they must match.
uv pip freeze --quiet --python "$tools" | grep -E '^(numpy|scipy)==' | install --requirements -
install --requirements pyproject.toml --group test

rm -rf "$output/dist"
_PYTHON_HOST_PLATFORM=$wheel_platform python -m pip wheel . --no-deps --no-build-isolation \
    --wheel-dir "$output/dist" "-Cbuild-dir=$output/meson" "${build_options[@]}"
install --no-deps --reinstall "$output"/dist/*.whl
before_tests

target_python -P -c "import spdict; spdict.show_config()"
target_python -P -m pytest -o "cache_dir=$output/pytest" "$@"
