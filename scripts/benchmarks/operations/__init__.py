"""The measurements of scripts/compare-operations, one module for each subject."""
