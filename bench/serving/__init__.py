"""`retain serve`, measured through HTTP."""
