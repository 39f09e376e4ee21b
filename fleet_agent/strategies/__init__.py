"""Ways to propose the next attempt at one site."""
