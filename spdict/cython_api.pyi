"""This module has nothing for Python. `cimport` it: cython_api.pxd is its interface."""
