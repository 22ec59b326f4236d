"""Keep Python away from two Windows services that Wine 8 lacks. Python works without both."""

import _winapi
import sys

sys.modules["_wmi"] = None
del _winapi.CopyFile2
