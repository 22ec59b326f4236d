"""Proximal operators, losses and FISTA."""
