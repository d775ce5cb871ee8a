"""The programs that run an attempt, and the readers of what they leave behind.

Installed unit files and running supervisors name these paths, so they must not move.
"""
