"""Checks that need an interpreter of their own."""

import os
import subprocess
import sys
import textwrap


def run_python(script, expected_status=0, **environment):
    result = subprocess.run(
        [sys.executable, "-P", "-c", textwrap.dedent(script)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert result.returncode == expected_status, result.stderr
    return result.stdout
