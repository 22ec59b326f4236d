"""From the struct `param` of a SPAMS function to the keywords of its Python form."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import spdict
from spdict._base import checks
from spdict._base.types import Array
from spdict.matlab._structs import fields, intended_field, wants_two_outputs, warn_of_misspellings

_SPELLINGS = {
    "lambda": "lambda1",
    "length_path": "max_length_path",
    "iter_udpateD": "iter_updateD",
    "logName_deprecated": "logName",
}
# These parameters are positional arguments or outputs in MATLAB.
_NOT_FIELDS = """
    A0 B Q U W W0 X Y Z Z0 alpha0 list_groups model q returnAB return_model return_optim_info
    return_reg_path return_val_loss
""".split()  # noqa: SIM905
# Only SPAMS's other functions read these fields.
_OTHER_FIELDS = """
    accelerated averaging_mode determineEta dual_norm epochs eta eval graph iters minibatches
    normalized optimized_solver precision random strategy tau threads thrs tree warm_restart
    weighting_mode
""".split()  # noqa: SIM905
# With other values than these, SPAMS's regressions repeat or shift the rows of the design matrix.
_SHIFT_FIELDS = {"shifts": 1, "double_rows": 1, "center_shifts": 0}


@functools.cache
def _fields_of(function: Callable[..., Any]) -> dict[str, str]:
    """Map each field that the MATLAB form of a function reads to its keyword."""
    names = [name for name in inspect.signature(function).parameters if name not in _NOT_FIELDS]
    if function in (spdict.omp, spdict.ompMask):
        names.remove("pos")  # mexOMP has no such field, so it is meant for another function
    spellings = {name: name for name in names}
    if function is spdict.sparseProject:  # the only function that reads the field lambda1
        return spellings
    spellings.pop("lambda1", None)
    return spellings | {field: name for field, name in _SPELLINGS.items() if name in names}


# One struct is often passed to several functions, so none of these counts as a spelling mistake.
SPAMS_FIELDS = frozenset(_OTHER_FIELDS).union(
    *map(_fields_of, [spdict.lasso, spdict.omp, spdict.cd, spdict.fistaFlat]),
    *map(_fields_of, [spdict.trainDL, spdict.archetypalAnalysis]),
    _SHIFT_FIELDS,
)


def _check_fields(function: Callable[..., Any], given: dict[str, Any]) -> None:
    spellings = _fields_of(function)
    if "lambda" in spellings and function not in (spdict.omp, spdict.ompMask):
        has_default = "regul" in spellings and "lambda1" not in given
        if not ("lambda" in given or has_default):
            near = [field for field in given if intended_field(field, tuple(spellings)) == "lambda"]
            hint = "".join(f": param.{field} is not read" for field in near[:1])
            raise ValueError(f"param.lambda is required{hint}")
    if "loss" in spellings:
        for field in _SHIFT_FIELDS.keys() & given.keys():
            if checks.number(f"param.{field}", given[field]) != _SHIFT_FIELDS[field]:
                raise NotImplementedError(
                    f"param.{field} is not implemented: build the design matrix in full"
                )


def call(function: Callable[..., Any], param: object, **arguments: Any) -> Any:
    """Call the function with the fields that it reads. `arguments` take priority over them."""
    given, spellings = fields("param", param), _fields_of(function)
    _check_fields(function, given)
    warn_of_misspellings("param", given, spellings, SPAMS_FIELDS)
    options = {spellings[field]: value for field, value in given.items() if field in spellings}
    return function(**options | arguments)


def call_proximal(
    function: Callable[..., Any], param: object, nargout: object, **arguments: Any
) -> Array | tuple[Array, Array]:
    """Call a proximal operator. In MATLAB, the values of the penalty are a row."""
    with_value = wants_two_outputs(nargout)
    result: Array = call(function, param, return_val_loss=with_value, **arguments)
    return (result[0], result[1].reshape(1, -1)) if with_value else result
