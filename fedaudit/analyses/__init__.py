"""One method a module, its site half beside its coordinator half."""
