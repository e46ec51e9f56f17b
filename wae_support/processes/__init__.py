"""Running the user's code in this process or in their own Python, and stopping it."""
