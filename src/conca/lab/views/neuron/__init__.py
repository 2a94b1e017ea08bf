"""The neuron view: logistic regression on an editable table."""
