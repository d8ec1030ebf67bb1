"""The files in slurm/, under a real Slurm."""
