"""Stand-ins for the vendors' libraries, and a rig that drives them."""
