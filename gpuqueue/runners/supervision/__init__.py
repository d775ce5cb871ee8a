"""The parts of the supervisor.

They import only the standard library, and of that neither `json`, `typing` nor `socket`, which together would
double the cost of starting it. All but the sidecar are loaded at the start, so an upgrade cannot mix two versions.
"""
