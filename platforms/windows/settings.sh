# shellcheck shell=bash
# Windows on x86-64: MinGW-w64 compiles, and Wine runs the tests.

debian_packages=(gcc-mingw-w64-x86-64-posix wine wine64)
python=python=3.12
site_packages=$target/Lib/site-packages
python_headers=$target/include
install_options=(--python-platform x86_64-pc-windows-msvc --target "$site_packages")

# NumPy needs functions that Wine's C library lacks, so Wine loads the one from conda-forge.
# The empty entries stop Wine from offering to download .NET and a browser.
export WINEPREFIX=$cache/wine WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n;mscoree,mshtml="

prepare() {
    create_environment "$target" --platform win-64 "$python"
    cp "$settings/sitecustomize.py" "$target/Lib"
    [ -d "$WINEPREFIX" ] || WINEDLLOVERRIDES="mscoree,mshtml=" wine winecfg -v win10
    cross_compile_for win-amd64
}

before_tests() {
    build_client client.pyd x86_64-w64-mingw32-gcc-posix -static "$target/python312.dll"
}

# Python needs standard streams that Wine can represent, and pipes are such streams.
target_python() {
    true | wine "$target/python.exe" "$@" 2>&1 | cat
}
