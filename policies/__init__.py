"""Network builders, spaces, loading and saving policies, and the shipped teachers."""
