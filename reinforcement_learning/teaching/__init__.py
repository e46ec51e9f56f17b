"""Training a teacher: networks, agents, the learner and the loop."""
