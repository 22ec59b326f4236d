"""The constants of the proximal operators and of FISTA."""
