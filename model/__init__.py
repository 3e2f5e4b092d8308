"""Jobs, messages and the rules that govern them, as plain data and functions. No I/O and no Trio."""
