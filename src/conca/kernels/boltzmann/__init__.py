"""Compiled Gibbs sampling and gradient updates for Boltzmann machines.

In these kernels `i` indexes visible units and `j` hidden units, usually in steps of one vector.
Flags and indices passed between kernels are wrapped in `np.bool_` or `np.int64`, because Numba
compiles a separate specialization for each literal argument.
"""
