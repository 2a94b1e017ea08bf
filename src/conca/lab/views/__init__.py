"""The views of the lab, one package each."""
