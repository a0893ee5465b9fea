"""Reading, compiling and mapping traced programs."""
