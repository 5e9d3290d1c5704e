"""Placing a gang in the domains of a Topology, such as blocks and racks."""
