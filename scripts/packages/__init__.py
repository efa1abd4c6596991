"""The parts of scripts/package, scripts/check-package and scripts/check-install."""
