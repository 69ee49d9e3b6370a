"""Gives images, video and audio the positions that the model was trained with."""
