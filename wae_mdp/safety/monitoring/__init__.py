"""The monitor of a deployed teacher: its risk, its alarm, and what is unfamiliar to it."""
