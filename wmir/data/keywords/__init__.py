"""The data of the task `keywords`: its reader, and the content words of English text."""
