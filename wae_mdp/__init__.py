"""Distils an RL policy into a small latent MDP, checks it, and certifies the answers."""

__version__ = "0.1.0"
