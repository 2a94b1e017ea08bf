"""One local search per constraint structure, and the portfolio that races them."""
