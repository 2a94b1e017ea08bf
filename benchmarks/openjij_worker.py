"""Runs OpenJij for ising.py, under an older Python for which OpenJij has a build.

Standard input has a pickled dimod model, followed by pickled pairs of sweep count and read count.
The energies of each pair's reads are pickled to standard output.
"""

import pickle
import sys

import dimod
import openjij

bqm = dimod.BQM.from_serializable(pickle.load(sys.stdin.buffer))
while sys.stdin.buffer.peek():
    sweep_count, read_count = pickle.load(sys.stdin.buffer)
    samples = openjij.SASampler().sample(bqm, num_sweeps=sweep_count, num_reads=read_count)
    pickle.dump(samples.record.energy.tolist(), sys.stdout.buffer)
    sys.stdout.buffer.flush()
