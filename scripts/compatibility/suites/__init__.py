"""The checks of scripts/compat, with a module or a folder for each suite."""
