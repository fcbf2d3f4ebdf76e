"""The data of the task `questions`: its readers, and the templates and programs that generate questions."""
