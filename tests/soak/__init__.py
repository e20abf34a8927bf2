"""The soak test: `./dev soak`."""
