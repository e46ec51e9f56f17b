"""What the model is for: to find failures, explain them, warn of them and prevent them."""
