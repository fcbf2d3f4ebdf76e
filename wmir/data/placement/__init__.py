"""The data of the task `placement`."""
