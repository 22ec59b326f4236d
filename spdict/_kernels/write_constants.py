"""Write a module of spdict/_base/constants as Cython declarations. The build runs this script."""

import enum
import importlib
import sys
from pathlib import Path


def declarations(module: object) -> list[str]:
    lines, macros, names = [], [], []
    for name, value in vars(module).items():
        if isinstance(value, type) and issubclass(value, enum.IntEnum):
            lines += [f"cdef enum {name}:", *(f"    {item.name} = {item.value}" for item in value)]
        elif name.isupper() and isinstance(value, int) and abs(value) < 2**31:
            lines += ["cdef enum:", f"    {name} = {value}"]  # an enum can be the size of an array
        elif name.isupper() and isinstance(value, int | float | tuple):
            text = (
                "sizeof(real) == 4 ? {!r} : {!r}".format(*value)
                if isinstance(value, tuple)
                else value
            )
            kind = "long long" if isinstance(value, int) else "double"
            macros.append(f"    #define SPDICT_{name} (({kind})({text}))")
            names.append(f'    const {kind} {name} "SPDICT_{name}"')
    return [*lines, "cdef extern from *:", '    """', *macros, '    """', *names, "    pass"]


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    sys.path.append(str(source.parent.parent))  # last, so that types.py hides nothing
    module = importlib.import_module(f"constants.{source.stem}")
    target.write_text("\n".join(declarations(module)) + "\n")
