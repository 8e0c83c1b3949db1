"""The folder in which servers keep texts, answers and feedback under `serve --record`."""
