"""Rare failures: found and estimated by splitting and roulette, steered by a counted model."""
