"""Runs the broker on real kernels, file systems and emulated drives, inside QEMU guests."""
