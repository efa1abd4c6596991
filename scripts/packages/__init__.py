"""What building and checking the packages takes."""
