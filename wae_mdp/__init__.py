"""Distils an RL policy into a small latent MDP, checks it, and certifies the answers.

The Python interface is `wae_mdp.api`.
"""

__version__ = "0.1.0"
