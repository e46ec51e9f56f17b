"""What leads to failure, in terms of the named observations."""
