"""What tells the jobs of a sweep apart, and how each of them did."""
