"""What the user gave: the serve line, the config and the names of the weights."""
