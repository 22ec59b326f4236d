"""Install the wheel, the sdist and the checkout's git URL, each outside the checkout, and try them.

The wheel is also tried with the oldest dependencies that it declares. The git URL gives the last
commit, so it does not have the changes that are not committed.
"""

import subprocess
import sys
import tempfile
import tomllib
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
NAME = PROJECT["project"]["name"]

# Cython must find the declarations in the installed package without an include path.
CIMPORT = ["-m", "cython", "-3", ROOT / "tests" / "outside" / "client.pyx", "-o", "client.c"]


def check_contents(wheel):
    """The wheel has its modules, its metadata and the two other files that users need."""
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
    others = {
        name
        for name in names
        if ".dist-info/" not in name
        and not (name.startswith("spdict/") and name.endswith((".py", ".pyi", ".so")))
    }
    assert others == {"spdict/cython_api.pxd", "spdict/py.typed"}, others


def try_installing(*requirements):
    helpers = ["cython", *PROJECT["dependency-groups"]["demo"]]
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True)
        for arguments in (
            ["-m", "pip", "install", "-q", *requirements, *helpers],
            ["-c", "import spdict, spdict.cython_api; spdict.show_config()"],
            CIMPORT,
            [ROOT / "docs" / "examples" / "demo.py"],
        ):
            python = Path(folder, "bin", "python")
            subprocess.run([python, "-E", *arguments], cwd=folder, check=True)


if __name__ == "__main__":
    (sdist,), (wheel,) = (Path(sys.argv[1]).resolve().glob(name) for name in ("*.tar.gz", "*.whl"))
    oldest = [need.replace(">=", "==") for need in PROJECT["project"]["dependencies"]]
    check_contents(wheel)
    try_installing(wheel, *oldest)
    try_installing(wheel)
    try_installing(sdist)
    # Older versions of pip refuse a named requirement whose URL has no host.
    try_installing(f"{NAME} @ git+{ROOT.as_uri()}".replace("file://", "file://localhost"))
