"""Memory layouts and sweeps, for one replica or a SIMD batch."""
