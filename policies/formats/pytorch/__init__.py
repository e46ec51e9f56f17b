"""Loaders that run where PyTorch is: Python 3.9 or later, with numpy and the user's libraries."""
