"""The GPU check. `rank` and `loops` run in the ranks; the rest needs only the standard library."""
