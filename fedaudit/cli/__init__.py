"""The commands. Heavy imports happen inside each one, so that help is quick."""
