"""Questions, their answers, and the presets."""
