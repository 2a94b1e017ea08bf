"""Tables: reading them, giving each column a role, and asking one Boltzmann machine about them."""
