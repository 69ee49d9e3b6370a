"""The draft that the serve line asks for: whether it fits its target, and how it loads."""
