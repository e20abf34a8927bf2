"""`./dev scale`: each kind of large archive at two sizes, with what every command takes."""
