# shellcheck shell=bash
# Linux on 64-bit Arm: a cross GCC compiles, and QEMU runs the tests.

debian_packages=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user-static)
python=python=3.12
site_packages=$target/lib/python3.12/site-packages
python_headers=$target/include/python3.12
install_options=(--python-platform aarch64-manylinux_2_28 --target "$site_packages")

unset OPENBLAS_CORETYPE # it would name a processor of this machine

prepare() {
    create_environment "$target" --platform linux-aarch64 "$python"
    cp "$settings/emulated-python" "$target/bin"
    cross_compile_for linux-aarch64
}

before_tests() {
    build_client client.so aarch64-linux-gnu-gcc
}

target_python() {
    "$target/bin/emulated-python" "$@"
}
