"""Finite MDPs: models, properties, sound solvers, statistics and file formats."""
