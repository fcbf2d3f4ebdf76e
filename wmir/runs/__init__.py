"""Storage only: the files of run directories and checkpoints."""
