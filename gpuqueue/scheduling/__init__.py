"""Who goes next, on which GPU, and why not: functions of a snapshot, with no I/O and no clock."""
