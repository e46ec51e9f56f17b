"""Many runs at once: seeds, tasks, or a search over settings."""
