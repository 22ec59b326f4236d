# shellcheck shell=bash
# This machine, with Clang and with the newest Python, NumPy and SciPy.

debian_packages=(clang)
python=python
export CC="ccache clang"
