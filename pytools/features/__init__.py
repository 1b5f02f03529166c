"""Flow table to matrices. Training and scoring share each feature."""
