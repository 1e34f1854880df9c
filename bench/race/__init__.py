"""Races retain against its peers and the machine's limits. bench/peers runs it."""
