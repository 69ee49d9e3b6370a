"""Makes a model's layers use the settings that its config holds."""
