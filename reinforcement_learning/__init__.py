"""Environments, labels, rollouts, replay and the training of teachers."""
