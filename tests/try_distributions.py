"""Install the sdist and the wheel in a folder, each outside the checkout, and run the demo on them.

The wheel is also tried with the oldest dependencies that it declares.
"""

import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))


def run_demo(*requirements):
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True)
        for arguments in (
            ["-m", "pip", "install", "-q", *requirements, *PROJECT["dependency-groups"]["demo"]],
            ["-c", "import spdict, spdict.cython_api; spdict.show_config()"],
            [ROOT / "docs" / "examples" / "demo.py"],
        ):
            subprocess.run([Path(folder, "bin", "python"), *arguments], cwd=folder, check=True)


if __name__ == "__main__":
    (sdist,), (wheel,) = (Path(sys.argv[1]).resolve().glob(name) for name in ("*.tar.gz", "*.whl"))
    run_demo(wheel, *(need.replace(">=", "==") for need in PROJECT["project"]["dependencies"]))
    run_demo(wheel)
    run_demo(sdist)
