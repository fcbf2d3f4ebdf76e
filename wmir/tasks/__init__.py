"""The seam between the harness and a task, and one package per task."""
