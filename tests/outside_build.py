"""Builds tests/outside/client.pyx against the installed spdict, as another package would."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import spdict


def compile_client(folder):
    shutil.copy(Path(__file__).parent / "outside" / "client.pyx", folder)
    (folder / "setup.py").write_text(
        "from Cython.Build import cythonize\n"
        "from setuptools import setup\n"
        f"setup(ext_modules=cythonize('client.pyx', include_path=[{spdict.get_include()!r}]))\n"
    )
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return folder


def build_client(folder):
    """Return the client module. Under emulation, it was compiled before the tests started."""
    folder = os.environ.get("SPDICT_TEST_CLIENT") or compile_client(folder)
    spec = importlib.machinery.PathFinder.find_spec("client", [str(folder)])
    client = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(client)
    return client
