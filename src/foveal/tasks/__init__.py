"""What the loop runs."""
